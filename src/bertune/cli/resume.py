"""`bertune resume`."""

import argparse

from bertune.config.compose import build_callbacks, to_config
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
    result = run.result
    if result["status"] == "finished":
        terminal.say("Finished", "There is nothing left to do in this run.")
        show_result(run)
        return
    if "config" not in result:
        raise UserError(f"This job was refused before it began, so there is nothing to resume: {result['error']}")
    _check_named(result["config"], args)
    config = to_config(result["config"])
    order = RunRequest(config, run, sweep=result.get("sweep"), callbacks=build_callbacks(config), force=args.force)
    fit(order, resuming=True)


def _check_named(stored: dict, args: argparse.Namespace) -> None:
    """A run folder may come from anywhere, so code that it names runs only if the user names it too."""
    if "${" in str(stored):
        raise UserError(f"{args.run} has an interpolation in its stored settings, which a run never writes.")
    if args.head and not stored["head"]["_target_"]:
        raise UserError("This run has a built-in head, so --head would be ignored. Leave it out.")
    if (head := stored["head"]["_target_"]) and head != args.head:
        raise UserError(f"This run uses the head class {head}. If you trust it, add: --head {head}")
    if unnamed := _targets(stored["callbacks"]) - set(args.callback):
        options = " ".join(f"--callback {target}" for target in sorted(unnamed))
        raise UserError(f"This run uses callbacks. If you trust them, add: {options}")


def _targets(node: object) -> set[str]:
    if isinstance(node, dict):
        return _targets(list(node.values())) | ({str(node["_target_"])} if "_target_" in node else set())
    return {target for item in node for target in _targets(item)} if isinstance(node, list) else set()
