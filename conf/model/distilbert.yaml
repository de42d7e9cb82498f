# @package _global_
model:
  name: distilbert/distilbert-base-uncased
