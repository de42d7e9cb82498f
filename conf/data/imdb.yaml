# @package _global_
data:
  name: imdb
  hub_id: stanfordnlp/imdb
  labels: [negative, positive]
  batch_size: 16
  max_length: 512
  truncation: head_tail

optim:
  lr: 2e-5

trainer:
  max_epochs: 2
