# @package _global_
model:
  name: google-bert/bert-large-uncased

optim:
  lr: 2e-5  # large models collapse more often at higher rates
