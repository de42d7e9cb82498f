"""Which settings did best on validation data, and which of the others cannot be told from them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bertune.runs.jobs import Job
from bertune.tasks import task_of
from bertune.tasks.metrics.diagnosis import remarks
from bertune.tasks.metrics.intervals import FEWEST_ROWS


@dataclass
class Group:
    """Finished jobs that differ only in their seed, the best first."""

    jobs: list[Job]
    settings: dict[str, str]  # those that differ between groups
    tied: bool = False  # whether it cannot be told from the best group

    @property
    def mean(self) -> float:
        return float(np.mean([job.score for job in self.jobs]))

    @property
    def spread(self) -> float | None:
        """The standard deviation over seeds."""
        return float(np.std([job.score for job in self.jobs], ddof=1)) if len(self.jobs) > 1 else None

    @property
    def seconds(self) -> float:
        return float(np.mean([job.result["train_seconds"] for job in self.jobs]))

    @property
    def remarks(self) -> list[str]:
        """What its jobs were warned of, in a few words each."""
        return list(dict.fromkeys(remark for job in self.jobs for remark in remarks(job.result)))

    def resamples(self, monitor: str, rng: np.random.Generator) -> np.ndarray | None:
        """Its mean score on each resample of the validation rows, with the seeds resampled too."""
        lists = [job.run.analysis["resamples"].get(monitor) for job in self.jobs]
        if not all(lists) or self.jobs[0].result["data"]["rows"]["validation"] < FEWEST_ROWS:
            return None
        scores = np.array(lists)
        seeds = np.asarray(rng.integers(len(scores), size=scores.shape))
        return np.take_along_axis(scores, seeds, 0).mean(0)


@dataclass
class ComparableRuns:
    """Groups that were scored on the same rows by the same metric, the best first."""

    groups: list[Group]
    monitor: str
    sign: int  # 1 if a higher score is better, -1 if a lower is

    @property
    def winner(self) -> Job:
        """The best of the leading group, among those whose weights an earlier `keep_best` has left."""
        jobs = self.groups[0].jobs
        return next((job for job in jobs if job.run.model.exists()), jobs[0])

    @property
    def verdict(self) -> str:
        rows, tied = self.winner.result["data"]["rows"]["validation"], sum(group.tied for group in self.groups)
        if len(self.groups) == 1:
            return "There is one setting, and nothing to compare it with."
        luck = " Each setting had one seed, and another might rank them differently." * (len(self.groups[0].jobs) == 1)
        if not tied:
            return (
                f"The leader beats every other setting on these {rows:,} validation rows (paired bootstrap, 95%).{luck}"
            )
        others = "the setting marked tied" if tied == 1 else f"the {tied} settings marked tied"
        return f"The leader and {others} can't be told apart on {rows:,} validation rows (paired bootstrap, 95%).{luck}"


@dataclass
class Ranking:
    tables: list[ComparableRuns]
    unfinished: list[Job]
    varied: list[str]  # the keys whose overrides differ between jobs, the seed aside

    def settings(self, job: Job) -> dict[str, str]:
        return {key: job.overrides.get(key, "default") for key in self.varied}


def rank(jobs: Sequence[Job]) -> Ranking:
    """Test scores play no part."""
    keys = dict.fromkeys(key for job in jobs for key in job.overrides if key != "seed")
    varied = [key for key in keys if len({job.overrides.get(key) for job in jobs}) > 1]
    ranking = Ranking([], [job for job in jobs if job.status != "finished"], varied)

    comparable = defaultdict(list)
    for job in jobs:
        if job.status == "finished":
            comparable[job.result["data"]["validation_fingerprint"], job.result["monitor"]].append(job)
    ranking.tables += [_league(members, ranking) for members in comparable.values()]
    return ranking


def _league(jobs: list[Job], ranking: Ranking) -> ComparableRuns:
    monitor = jobs[0].result["monitor"]
    sign = task_of(jobs[0].result).METRICS[monitor].sign
    alike: list[list[Job]] = []
    for job in sorted(jobs, key=lambda job: (-sign * job.score, job.loss)):
        if members := next((members for members in alike if _same_but_for_seed(job, members[0])), None):
            members.append(job)
        else:
            alike.append([job])
    groups = [Group(members, ranking.settings(members[0])) for members in alike]
    groups.sort(key=lambda group: (-sign * round(group.mean, 9), np.mean([job.loss for job in group.jobs])))

    rng = np.random.default_rng(0)
    best, *others = (group.resamples(monitor, rng) for group in groups)
    for group, resamples in zip(groups[1:], others, strict=True):
        group.tied = best is None or resamples is None or bool(np.percentile(sign * (best - resamples), 2.5) <= 0)
    return ComparableRuns(groups, monitor, sign)


def _same_but_for_seed(job: Job, other: Job) -> bool:
    """With a limit, the seed draws the training rows, and their fingerprint says nothing about the source."""
    same_rows = job.result["data"]["fingerprint"] == other.result["data"]["fingerprint"]
    limited = job.result["config"]["data"]["limit_train"] is not None
    return (same_rows or limited) and job.settings.matches(other.settings, ignored=["seed"])
