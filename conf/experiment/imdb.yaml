# @package _global_
# IMDb in one epoch. Texts are cut to 192 tokens for training, and to 512 for scoring.
defaults:
  - override /data: imdb
  - override /recipe: fast
  - override /model: bert_base

data:
  train_max_length: 192
  validation_size: 0.02

trainer:
  max_epochs: 1
