"""Fine-tune a model: `python train.py model=bert_base data=imdb`. The same as `bertune train`."""

import sys

from bertune.cli.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
