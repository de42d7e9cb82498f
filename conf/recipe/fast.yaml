# @package _global_
# More accuracy per minute, best used with a budget. The result is still a stock model.
model:
  freeze: 0.34  # 4 of BERT-base's 12 layers, and the embeddings

data:
  train_max_length: 128  # scoring still reads data.max_length tokens

optim:
  lr: 6e-5
