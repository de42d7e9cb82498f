# @package _global_
# Compares limits on the length of a text.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data.max_length: 64,128,256,512
