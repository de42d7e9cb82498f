# @package _global_
data:
  name: sst5
  hub_id: SetFit/sst5
  labels: [very negative, negative, neutral, positive, very positive]
