"""`bertune resume`."""

import argparse

from bertune.config.compose import build_callbacks
from bertune.config.schema import Config, validate
from bertune.core import terminal
from bertune.errors import UserError
from bertune.runs import Run
from bertune.training.fit import RunRequest, fit
from bertune.training.summary import show_result


def command(args: argparse.Namespace) -> None:
    run = Run(args.run.absolute())
    if run.holds_runs:
        raise UserError(
            f"{args.run} holds several runs. To continue a sweep, repeat its command on that hydra.sweep.dir."
        )
    record = run.record
    if record.status == "finished":
        terminal.say("Finished", "There is nothing left to do in this run.")
        show_result(run)
        return
    config = validate(Config, run.result["config"])  # unlike the record, this refuses unknown keys
    _check_named(config, args)
    sweep = record.sweep.model_dump() if record.sweep else None
    fit(RunRequest(config, run, sweep=sweep, callbacks=build_callbacks(config), force=args.force), resuming=True)


def _check_named(config: Config, args: argparse.Namespace) -> None:
    """A run folder may come from anywhere, so code that it names runs only if the user names it too."""
    if "${" in str(config):
        raise UserError(f"{args.run} has an interpolation in its stored settings, which a run never writes.")
    if args.head and not config.head._target_:
        raise UserError("This run has a built-in head, so --head would be ignored. Leave it out.")
    if (head := config.head._target_) and head != args.head:
        raise UserError(f"This run uses the head class {head}. If you trust it, add: --head {head}")
    if unnamed := _targets(config.callbacks) - set(args.callback):
        options = " ".join(f"--callback {target}" for target in sorted(unnamed))
        raise UserError(f"This run uses callbacks. If you trust them, add: {options}")


def _targets(node: object) -> set[str]:
    """Every `_target_` in a config node, at any depth."""
    if isinstance(node, dict):
        return _targets(list(node.values())) | ({str(node["_target_"])} if "_target_" in node else set())
    return {target for item in node for target in _targets(item)} if isinstance(node, list) else set()
