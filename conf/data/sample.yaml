# @package _global_
# Short model-written, model-labelled reviews that ship with the package.
data:
  name: sample
  labels: [negative, positive]
  batch_size: 16

optim:
  lr: 5e-5

trainer:
  max_epochs: 4
