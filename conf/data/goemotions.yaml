# @package _global_
task: multilabel

data:
  name: goemotions
  hub_id: google-research-datasets/go_emotions
  subset: simplified
  labels: [
    admiration, amusement, anger, annoyance, approval, caring, confusion, curiosity, desire, disappointment,
    disapproval, disgust, embarrassment, excitement, fear, gratitude, grief, joy, love, nervousness, optimism,
    pride, realization, relief, remorse, sadness, surprise, neutral
  ]

optim:
  lr: 5e-5
