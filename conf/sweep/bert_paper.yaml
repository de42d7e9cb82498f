# @package _global_
# The grid of Devlin et al. 2019: 18 jobs.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data.batch_size: 16,32
      optim.lr: 5e-5,3e-5,2e-5
      trainer.max_epochs: 2,3,4
