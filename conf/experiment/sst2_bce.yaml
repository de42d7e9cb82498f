# @package _global_
# SST-2 with one logit on the raw [CLS] state, binary cross-entropy and plain Adam.
defaults:
  - override /data: sst2
  - override /model: bert_base
  - override /head: bce

head:
  pooling: cls
  dropout: 0.0

data:
  max_length: 30
  batch_size: 64

optim:
  lr: 2e-5
  weight_decay: 0.0  # without it, AdamW is plain Adam
  schedule: constant
  warmup: 0.0

trainer:
  max_epochs: 1
  gradient_clip_val: null
  val_check_interval: 0.25
