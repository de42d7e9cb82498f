# @package _global_
model:
  name: google-bert/bert-base-cased
