# @package _global_
# How much of each text is worth reading.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data.max_length: 64,128,256,512
