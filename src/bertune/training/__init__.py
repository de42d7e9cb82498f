"""Fine-tuning with Lightning.

`module.py` and `datamodule.py` hold the two Lightning classes, which work in any Trainer. A run of `train.py` or
`bertune.train` is `fit.py`, which calls in turn:

- `setup.py`, to build the two classes from the settings;
- `loop.py`, to fit them with our `callbacks/`, in the Trainer that `trainer.py` configures;
- `finalize.py`, to score the saved model on the test split and write the report.
"""
