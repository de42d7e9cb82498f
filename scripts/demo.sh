#!/bin/sh
# Fine-tunes BERT-base on the bundled reviews, then tries it on new ones.
set -eu

run="outputs/demo_$(date +%Y-%m-%d_%H-%M-%S)"
.venv/bin/python train.py hydra.run.dir="$run"
echo
.venv/bin/bertune predict "$run" \
    "Funny, warm and never dull." \
    "Lovely scenery, shame about the script." \
    "The zip broke on the second day."
