# @package _global_
# IMDb with BERT's pooler, two logits and cross-entropy.
defaults:
  - override /data: imdb
  - override /model: bert_base
  - override /head: softmax

data:
  max_length: 512
  batch_size: 16

optim:
  lr: 2e-5
  schedule: linear
  warmup: 0.0

trainer:
  max_epochs: 2
  gradient_clip_val: 1.0
