# @package _global_
task: qa

data:
  name: squad
  hub_id: rajpurkar/squad
  batch_size: 16
  max_length: 384

optim:
  lr: 5e-5

trainer:
  max_epochs: 2
