# @package _global_
# Your own files: data.train=PATH, and optionally data.validation and data.test.
data:
  name: file
  batch_size: 16
  max_length: 512
  truncation: head_tail

optim:
  lr: 5e-5
