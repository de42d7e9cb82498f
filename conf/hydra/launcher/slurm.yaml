# python train.py -m hydra/launcher=slurm hydra.launcher.partition=NAME ...   Needs the slurm extra.
defaults:
  - submitit_slurm

timeout_min: 240
tasks_per_node: 1  # bertune starts a process for each of trainer.devices itself
nodes: 1  # set trainer.num_nodes to match
gpus_per_node: 1  # set trainer.devices to match
cpus_per_task: 4
mem_gb: 32
signal_delay_s: 120  # how long before its time limit a job is told to save a checkpoint
max_num_timeout: 20  # how often a job that runs out of time is requeued; a pre-empted one always is
array_parallelism: 16
