# @package _global_
# Does the first sentence entail the second?
data:
  name: rte
  hub_id: nyu-mll/glue
  subset: rte
  text: sentence1
  text_pair: sentence2
  labels: [entailment, not_entailment]
  batch_size: 16
  max_length: 256
