# For `bertune tune`. Each key in `space` takes one of:
#   choices: [a, b]     a list of values
#   range: [low, high]  an interval
#   times: [low, high]  an interval of multiples of the configured value, on a log scale
trials: 10
time: null  # such as 30m: a trial starts only if it is likely to end in time
space:
  optim:
    lr: {times: [0.4, 4]}
    layer_decay: {range: [0.8, 1.0]}
  data:
    batch_size: {choices: [16, 32]}
