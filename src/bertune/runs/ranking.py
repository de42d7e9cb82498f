"""Ranking settings by their validation score, and finding those that are statistically tied with the best."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bertune.runs.jobs import Job, has_finished
from bertune.runs.records import JobRecord, TrainedRecord
from bertune.tasks.metrics.intervals import FEWEST_ROWS


@dataclass
class Group:
    """Finished jobs that differ only in their seed, the best first."""

    jobs: list[Job[TrainedRecord]]
    settings: dict[str, str]  # those that differ between groups
    tied: bool = False  # whether its difference from the best group is not significant

    @property
    def mean(self) -> float:
        return float(np.mean([job.record.score for job in self.jobs]))

    @property
    def spread(self) -> float | None:
        """The standard deviation over seeds."""
        return float(np.std([job.record.score for job in self.jobs], ddof=1)) if len(self.jobs) > 1 else None

    @property
    def seconds(self) -> float:
        return float(np.mean([job.record.train_seconds for job in self.jobs]))

    @property
    def remarks(self) -> list[str]:
        """Its jobs' warnings, in a few words each."""
        return list(dict.fromkeys(remark for job in self.jobs for remark in job.record.remarks))

    def resamples(self, monitor: str, rng: np.random.Generator) -> np.ndarray | None:
        """Its mean score on each resample of the validation rows, with the seeds resampled too."""
        lists = [job.run.analysis["resamples"].get(monitor) for job in self.jobs]
        if not all(lists) or self.jobs[0].record.data.rows["validation"] < FEWEST_ROWS:
            return None
        scores = np.array(lists)
        seeds = np.asarray(rng.integers(len(scores), size=scores.shape))
        return np.take_along_axis(scores, seeds, 0).mean(0)


@dataclass
class ComparableRuns:
    """Groups that were scored on the same rows by the same metric, the best first."""

    groups: list[Group]
    monitor: str

    @property
    def winner(self) -> Job[TrainedRecord]:
        """The leading group's best job that still has its weights, which an earlier `keep_best` may have deleted."""
        jobs = self.groups[0].jobs
        return next((job for job in jobs if job.run.model.exists()), jobs[0])

    @property
    def verdict(self) -> str:
        rows, tied = self.winner.record.data.rows["validation"], sum(group.tied for group in self.groups)
        if len(self.groups) == 1:
            return "There is one setting, and nothing to compare it with."
        one_seed = len(self.groups[0].jobs) == 1
        caveat = " Each setting had one seed, and another might rank them differently." if one_seed else ""
        evidence = f"{rows:,} validation rows (paired bootstrap, 95%).{caveat}"
        if not tied:
            return f"The leader beats every other setting on these {evidence}"
        others = "the setting marked tied" if tied == 1 else f"the {tied} settings marked tied"
        return f"The leader and {others} can't be told apart on {evidence}"


@dataclass
class Ranking:
    tables: list[ComparableRuns]
    unfinished: list[Job[JobRecord]]
    varied: list[str]  # the keys whose overrides differ between jobs, the seed aside

    def settings(self, job: Job[JobRecord]) -> dict[str, str]:
        return {key: job.overrides.get(key, "default") for key in self.varied}


def rank(jobs: Sequence[Job[JobRecord]]) -> Ranking:
    """Rank by validation scores only, never by test scores."""
    keys = dict.fromkeys(key for job in jobs for key in job.overrides if key != "seed")
    varied = [key for key in keys if len({job.overrides.get(key) for job in jobs}) > 1]
    ranking = Ranking([], [job for job in jobs if not has_finished(job)], varied)

    comparable = defaultdict(list)
    for job in filter(has_finished, jobs):
        comparable[job.record.data.validation_fingerprint, job.record.monitor].append(job)
    ranking.tables += [_compare(members, ranking) for members in comparable.values()]
    return ranking


def _compare(jobs: list[Job[TrainedRecord]], ranking: Ranking) -> ComparableRuns:
    monitor, sign = jobs[0].record.monitor, jobs[0].record.sign
    alike: list[list[Job[TrainedRecord]]] = []
    for job in sorted(jobs, key=lambda job: (-sign * job.record.score, _loss(job))):
        if members := next((members for members in alike if _same_but_for_seed(job, members[0])), None):
            members.append(job)
        else:
            alike.append([job])
    groups = [Group(members, ranking.settings(members[0])) for members in alike]
    groups.sort(key=lambda group: (-sign * round(group.mean, 9), np.mean([_loss(job) for job in group.jobs])))

    rng = np.random.default_rng(0)
    best, *others = (group.resamples(monitor, rng) for group in groups)
    for group, resamples in zip(groups[1:], others, strict=True):
        group.tied = best is None or resamples is None or bool(np.percentile(sign * (best - resamples), 2.5) <= 0)
    return ComparableRuns(groups, monitor)


def _loss(job: Job[TrainedRecord]) -> float:
    """For breaking ties."""
    return job.record.metrics["validation"].get("loss", 0.0)


def _same_but_for_seed(job: Job[TrainedRecord], other: Job[TrainedRecord]) -> bool:
    """With `data.limit_train`, the seed draws the training rows, so their fingerprints differ."""
    same_rows = job.record.data.fingerprint == other.record.data.fingerprint
    limited = job.record.config.data.limit_train is not None
    return (same_rows or limited) and job.settings.matches(other.settings, ignored=["seed"])
