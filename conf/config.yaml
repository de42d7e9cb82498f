# Later entries override earlier ones, and the command line overrides them all.
defaults:
  - _self_
  - data: sample
  - recipe: standard
  - model: bert_base
  - head: softmax
  - logger: csv
  - experiment: null
  - sweep: null
  - search: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

task: classification  # or regression, multilabel, tagging, qa, choice, pretrain
seed: 42
monitor: null  # the validation metric that picks the best model; null is the task's default
budget: null  # a training time, such as 20m; the number of steps is chosen to fill it
early_stopping: null  # stop after this many validations without a better score
calibrate: true  # fit a temperature on the validation split, and merge it into the saved classifier
keep_best: null  # when a sweep ends, keep the weights of this many jobs only
report_texts: true  # false leaves the texts out of report.html
cuda_graphs: false  # on a GPU, replay the training step from CUDA graphs; not yet proven on a real GPU

model:
  revision: null  # a branch, tag or commit of a model on the Hub; null is its main branch
  freeze: 0  # bottom layers that are not trained: a number, a share such as 0.5, or all
  lora: null  # a rank, such as 16: train low-rank updates in place of the layers' weights
  dropout: null  # the dropout inside the encoder; null keeps the model's default
  extra_tokens: null  # words to add to the vocabulary: a list, or a file with one a line
  pretrained: true  # false takes only the shape and the tokenizer, and starts from random weights

head:
  pooling: pooler  # or cls, the raw [CLS] state
  dropout: null  # null keeps the model's default
  class_weights: null  # or balanced, to weigh every class the same in the loss
  _target_: null  # your own subclass of bertune.nn.heads.Head
  reset: false  # true starts a new head even where model.name has a trained one for these classes

data:
  source: null  # a Hub id or a local copy
  subset: null  # for Hub data sets that have several, such as nyu-mll/glue
  revision: null  # a branch, tag or commit of a data set on the Hub; null is its main branch
  hub_id: null  # used when there is no source and no $BERTUNE_DATA/<name>
  train: null
  validation: null
  test: null
  text: null
  text_pair: null
  label: null
  choices: null  # with task=choice, the columns of candidates
  delimiter: null
  encoding: null
  labels: null  # the class names; an integer label is an index into this list
  clean: true
  batch_size: 32
  max_length: 128  # in tokens; lowered to the model's limit, unless it is given on the command line
  train_max_length: null  # a shorter limit for training only
  truncation: head  # what a long text keeps: head, tail or head_tail; or windows, to read it all
  validation_size: 0.1  # the share of the training rows to hold out, if there is no validation split
  limit_train: null  # use only this many training rows
  limit_eval: null  # use only this many validation and test rows
  next_sentence: false  # with task=pretrain, also train next-sentence prediction

optim:
  lr: 3e-5
  weight_decay: 0.01
  schedule: linear
  warmup: 0.1  # a share of the steps
  layer_decay: 1.0  # each layer's rate as a share of the rate of the layer above

checkpoint:
  every: 5m

trainer:
  max_epochs: null  # null is 3, or more where 3 would be too few steps
  max_steps: -1
  accelerator: auto
  devices: 1
  num_nodes: 1
  precision: auto
  accumulate_grad_batches: 1
  gradient_clip_val: 1.0
  val_check_interval: 1.0
  check_val_every_n_epoch: 1
  num_sanity_val_steps: 0
  limit_train_batches: 1.0
  log_every_n_steps: 10
  deterministic: false

callbacks: {}  # name: {_target_: a Lightning callback, ...}

hydra:
  job:
    name: bertune
    chdir: false
  output_subdir: null
  callbacks:
    sweep_start:
      _target_: bertune.cli.train.SweepStart
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S_%f}
  sweep:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S_%f}_sweep
  help:
    template: |
      Fine-tune a model. Choose from each group and override any key, as in

        python train.py model=bert_base data=imdb optim.lr=2e-5
        python train.py -m data=sst2 optim.lr=2e-5,5e-5

      --config-dir DIR adds your own configs. --force replaces files in the output folder that you made or edited.

      == Groups ==
      $APP_CONFIG_GROUPS
      == Keys ==
      $CONFIG
