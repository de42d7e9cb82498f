name: wandb
project: bertune
entity: null
texts: false  # also upload the worst validation mistakes, with their texts
weights: false  # also upload the saved model
