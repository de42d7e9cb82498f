# @package _global_
# SST-2 with BERT-base.
defaults:
  - override /data: sst2
  - override /recipe: fast
  - override /model: bert_base

data:
  batch_size: 64

trainer:
  max_epochs: 1
  val_check_interval: 0.25
