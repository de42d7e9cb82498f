# For `bertune tune`. A key takes `choices`, a `range`, or a range of `times` its configured value, on a log scale.
trials: 10
time: null  # such as 30m: no trial starts that is unlikely to end within it
space:
  optim:
    lr: {times: [0.4, 4]}
    layer_decay: {range: [0.8, 1.0]}
  data:
    batch_size: {choices: [16, 32]}
