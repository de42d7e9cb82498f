# @package _global_
# COPA: choose the likelier cause or effect of a premise.
task: choice

data:
  name: copa
  hub_id: aps/super_glue
  subset: copa
  text: premise
  text_pair: question
  choices: [choice1, choice2]
  batch_size: 16

trainer:
  max_epochs: 5
