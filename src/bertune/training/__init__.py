"""Fine-tuning with Lightning.

`module.py` and `datamodule.py` hold the two Lightning classes, which work in any Trainer. `fit.py` runs them as
`train.py` does: with a run folder, our callbacks, and a test score and a report at the end.
"""
