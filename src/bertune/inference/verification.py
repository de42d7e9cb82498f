"""Checking an export against the model that it was made from."""

import math

import numpy as np

from bertune.core import terminal
from bertune.core.records import Record
from bertune.errors import UserError, counted
from bertune.inference.predictor import Predictor


def probe(predictor: Predictor) -> np.ndarray:
    """The outputs for a batch of another shape than the one that was traced."""
    encoder = predictor.encoder
    framing = predictor.task.framing(encoder, encoder.settings.max_length)
    sequences = [framing.frame([encoder.ordinary_ids[-length:]]) for length in (9, 2, 4)]
    if predictor.task.PER_TOKEN:
        sequences = [sequence._replace(output_tokens=sequence.text_positions) for sequence in sequences]
    return np.concatenate(predictor.engine(sequences, half=False))


def check_score(exported: Predictor, records: list[Record], monitor: str | None, max_loss: float) -> None:
    """Refuse an export that scores more than `max_loss` points below the model's `records`."""
    task, labels = exported.task, [record["label"] for record in records]
    before, after = (
        task.scorer.score(records),
        task.scorer.score(exported.scored(map(task.text_from_record, records), labels)),
    )
    # The first metric for which higher is better. AUROC is absent if the run stored only each row's top classes.
    metric = next(
        name for name in (monitor, *task.scorer.HEADLINES) if name in before and task.scorer.METRICS[name].sign > 0
    )
    drops = {metric: before[metric] - after.get(metric, 0.0)}
    if "mae" in before:  # a correlation would not show a constant shift
        drops["mae"] = (after.get("mae", math.inf) - before["mae"]) / (float(np.std(labels)) or 1)

    outcome = "".join(
        f"{name} {after.get(name, 0):.4f} against the model's {before.get(name, 0):.4f}, " for name in drops
    )
    outcome += f"on {counted(len(records), 'row')}"
    if not (lost := round(100 * max(drops.values()), 3)) <= max_loss:  # written so that NaN is refused too
        raise UserError(
            f"The export loses {lost:.2f} points: {outcome}. Nothing was written. To accept that, raise --max-loss."
        )
    terminal.say("Checked", outcome)
    if len(records) < 100:
        terminal.note("So few rows cannot show a loss of one point. --input FILE checks on others.")
