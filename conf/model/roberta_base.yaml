# @package _global_
model:
  name: FacebookAI/roberta-base

optim:
  lr: 2e-5  # RoBERTa is less stable than BERT at higher rates
