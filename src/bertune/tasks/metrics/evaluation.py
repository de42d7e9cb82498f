"""Everything that is reported about a split, from one pass over its records."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from bertune.core.records import Record
from bertune.tasks.base import Task
from bertune.tasks.metrics.intervals import intervals, resample
from bertune.tasks.metrics.outcomes import Outcomes


class Evaluation:
    """It keeps no record, so the records may come from a stream of any length."""

    def __init__(self, task: Task, records: Iterable[Record]) -> None:
        self.task, self.outcomes = task, Outcomes()
        self._facts = task.gather_facts(self._counting(records))
        self.scores = task.score_facts(self._facts)

    def _counting(self, records: Iterable[Record]) -> Iterator[Record]:
        for record in records:
            self.task.count_outcomes([record], self.outcomes)
            yield record

    def resample(self, names: Iterable[str]) -> dict[str, list[float]]:
        """The bootstrap draws of those metrics that are defined on these rows."""
        return resample(self.task, self._facts, [name for name in dict.fromkeys(names) if name in self.scores])

    def intervals(self, resamples: Mapping[str, Sequence[float]]) -> dict[str, list[float]]:
        return intervals(self.task, self.scores, self.outcomes, resamples)
