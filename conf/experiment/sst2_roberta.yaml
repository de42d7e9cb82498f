# @package _global_
# SST-2 with RoBERTa-base.
defaults:
  - override /data: sst2
  - override /recipe: fast
  - override /model: roberta_base

data:
  batch_size: 64

optim:
  lr: 3e-5

trainer:
  max_epochs: 2
  max_steps: 1600  # an epoch and a half
  val_check_interval: 0.25
