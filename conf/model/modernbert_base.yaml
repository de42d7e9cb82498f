# @package _global_
model:
  name: answerdotai/ModernBERT-base
