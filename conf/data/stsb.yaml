# @package _global_
# How alike two sentences are, from 0 to 5.
task: regression

data:
  name: stsb
  hub_id: nyu-mll/glue
  subset: stsb
  text: sentence1
  text_pair: sentence2

optim:
  lr: 5e-5
