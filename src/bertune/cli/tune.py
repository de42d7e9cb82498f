"""`bertune tune`."""

import argparse

from bertune.core import terminal
from bertune.errors import require
from bertune.sweeps.search_space import Search

HELP = """Search for good settings, giving up on weak trials early. It takes train's overrides:

  bertune tune model=bert_tiny data=sst2                 search the space in conf/search/default.yaml
  bertune tune data.batch_size=32                        one value takes a key out of the space
  bertune tune head=softmax,bce 'optim.lr=tag(log,interval(1e-5,1e-4))'     a list or an interval adds a key
  bertune tune search.trials=20 search.time=1h           limit the number of trials, or the time
  bertune tune hydra.sweep.dir=DIR ...                   choose the folder; the same command again continues
  bertune tune --config-dir DIR ...                      also use the configs in DIR
  bertune tune --force ...                               replace files in the folder that you made or edited"""


def command(args: argparse.Namespace) -> None:
    if {"-h", "--help"} & set(args.arguments):
        terminal.say(text=HELP)
        return
    search, folder = Search.parse(args.arguments)
    require("optuna", "tune")
    from bertune.sweeps.search import run_search

    run_search(search, folder, args.force)
