# @package _global_
# IMDb in one pass: trained on cuts of 192 tokens, and scored on 512.
defaults:
  - override /data: imdb
  - override /recipe: fast
  - override /model: bert_base

data:
  train_max_length: 192
  validation_size: 0.02

trainer:
  max_epochs: 1
