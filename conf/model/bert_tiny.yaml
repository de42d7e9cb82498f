# @package _global_
model:
  name: google/bert_uncased_L-2_H-128_A-2

optim:
  lr: 3e-4  # a model this small needs a far higher rate
