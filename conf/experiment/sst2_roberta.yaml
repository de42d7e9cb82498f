# @package _global_
# SST-2 with RoBERTa-base.
defaults:
  - override /data: sst2
  - override /recipe: fast
  - override /model: roberta_base

data:
  batch_size: 64

optim:
  lr: 4e-5

trainer:
  max_epochs: 1
  val_check_interval: 0.25
