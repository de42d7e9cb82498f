"""Turning the batches of a validation, test or prediction loop into predictions."""

import numpy as np
from lightning import Trainer

from bertune.core.records import Record
from bertune.errors import diverged
from bertune.inference.engine import TorchEngine
from bertune.inference.scoring import Scoring
from bertune.tasks.probabilities import as_plain
from bertune.training.distributed.collectives import all_gather
from bertune.training.loaders import EvaluationBatch


class Evaluator:
    """Serves one pass over one split. Metrics such as AUROC need all of its rows, so they wait until the end."""

    def __init__(self, engine: TorchEngine, first_batch: EvaluationBatch) -> None:
        self.engine, self.split = engine, first_batch.split
        self.scoring = Scoring(engine, first_batch.examples)

    def add(self, batch: EvaluationBatch) -> None:
        parts = batch.micro_batches(self.engine.batch_tokens * 2)  # only a very long row makes more than one
        outputs = [output for part in parts for output in self.engine.run(part, self.scoring.half_precision)]
        self.scoring.add(batch.sequences, batch.example_indices, outputs)

    def predict(self, batch: EvaluationBatch) -> list[Record]:
        """The batch must hold whole rows."""
        self.add(batch)
        examples = self.scoring.examples
        rows = np.unique(examples.windows.rows[batch.example_indices])
        chosen = self.split.select(rows)
        answers = self.scoring.answers(texts := list(chosen.texts()), rows)
        self.scoring.outputs.clear()
        return [
            {"row": number, **examples.task.fields(text), **as_plain(answer)}
            for number, text, answer in zip(chosen.numbers.tolist(), texts, answers, strict=True)
        ]

    def gather_predictions(self, trainer: Trainer) -> list[Record]:
        """Those of all ranks, in the order of the rows. A Trainer's `limit_val_batches` leaves some rows out."""
        for outputs in all_gather(trainer, self.scoring.outputs):
            self.scoring.outputs |= outputs
        if not all(np.isfinite(one.outputs).all() for outputs in self.scoring.outputs.values() for one in outputs):
            raise diverged(trainer.global_step)
        rows = self.scoring.finished_rows()
        return self.scoring.answers(self.split.select(rows).texts(), rows)
