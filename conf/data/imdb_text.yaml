# @package _global_
# Further pretraining on IMDb's training reviews. Then: data=imdb model.name=RUN/model
task: pretrain

data:
  name: imdb
  hub_id: stanfordnlp/imdb
  validation_size: 0.1  # keep it as in fine-tuning, whose validation texts are left out here
  limit_eval: 200

optim:
  lr: 5e-5

trainer:
  max_epochs: 1
