name: wandb
project: bertune
entity: null
