"""Everything that is reported about a split, from one pass over its records."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from bertune.core.records import Record
from bertune.tasks.base import Task
from bertune.tasks.metrics.intervals import intervals, resample
from bertune.tasks.metrics.scorer import Outcomes


class Evaluation:
    """Scores and counts. No record is kept, so they may come from a stream of any length."""

    def __init__(self, task: Task, records: Iterable[Record]) -> None:
        self.task, self.outcomes = task, Outcomes()
        self._inputs = task.scorer.gather_inputs(self._counting(records))
        self.scores = task.scorer.score_inputs(self._inputs)

    def _counting(self, records: Iterable[Record]) -> Iterator[Record]:
        for record in records:
            self.task.scorer.count_outcomes([record], self.outcomes)
            yield record

    def resample(self, names: Iterable[str]) -> dict[str, list[float]]:
        """The bootstrap draws of those metrics that are defined on these rows."""
        return resample(self.task, self._inputs, [name for name in dict.fromkeys(names) if name in self.scores])

    def intervals(self, resamples: Mapping[str, Sequence[float]]) -> dict[str, list[float]]:
        return intervals(self.task.scorer, self.scores, self.outcomes, resamples)
