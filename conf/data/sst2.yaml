# @package _global_
data:
  name: sst2
  hub_id: stanfordnlp/sst2
  labels: [negative, positive]

optim:
  lr: 2e-5

trainer:
  max_epochs: 2
