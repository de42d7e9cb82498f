# @package _global_
# SST-5 with BERT-base.
defaults:
  - override /data: sst5
  - override /recipe: fast
  - override /model: bert_base

trainer:
  max_epochs: 2
