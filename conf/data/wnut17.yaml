# @package _global_
# Rare and new entities. It reads train.conll, dev.conll and test.conll, and does best with model=bert_base_cased.
task: tagging

data:
  name: wnut17
  batch_size: 16

optim:
  lr: 5e-5
