"""A ranking as a table: in the terminal, and as `summary.csv`."""

import csv
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from bertune.core import terminal
from bertune.core.overwriting import adopt, claim, may_replace, writing
from bertune.data.files.writers import write_csv
from bertune.runs.jobs import Job
from bertune.runs.ranking import Group, Ranking, rank
from bertune.runs.records import JobRecord, RunRecord, TrainedRecord


def describe(settings: dict[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in settings.items()) or "(the same settings)"


def remark(group: Group) -> str:
    return ", ".join(["tied", *group.remarks] if group.tied else group.remarks)


def show_ranking(ranking: Ranking) -> None:
    for table in ranking.tables:
        lines = [["settings", "job ids", f"validation {table.monitor}", "spread", "training", ""]]
        for group in table.groups:
            spread = "-" if group.spread is None else f"{group.spread:.4f}"
            cells = [f"{group.mean:.4f}", spread, terminal.duration(group.seconds), remark(group)]
            lines.append([describe(group.settings), ",".join(job.name for job in group.jobs), *cells])
        if table is ranking.tables[-1]:
            lines += [_unfinished_line(ranking, job) for job in ranking.unfinished]
        terminal.table(lines)
        terminal.say()
        terminal.say("Verdict", table.verdict)
    for job in [job for job in ranking.unfinished if job.record.error][:5]:
        terminal.note(str(job.record.error), f"Job {job.name}", "red")
    if len(ranking.tables) > 1:
        terminal.note("Jobs with different validation rows or metrics cannot be compared, and are ranked separately.")


def _unfinished_line(ranking: Ranking, job: Job[JobRecord]) -> list[str]:
    return [describe(ranking.settings(job)), job.name, "-", "-", "-", job.record.status]


def write_summary(ranking: Ranking, path: Path, texts: bool) -> None:
    """One row a job, the best settings first. Errors may quote the data, so they come only with `texts`."""
    rows = list(_rows(ranking))
    columns = dict.fromkeys(name for row in rows for name in row if texts or name != "error")
    if may_replace(path):
        with writing(path) as draft, draft.open("w", encoding="utf-8", errors="replace", newline="") as file:
            write_csv(({name: row.get(name) for name in columns} for row in rows), file)


def claim_summary(path: Path, jobs: list[Job[JobRecord]], force: bool) -> None:
    """Refuse now if `path` is not the summary that bertune wrote of `jobs`."""
    adopt(path, lambda file: _agrees_with(file, jobs))
    claim(path, force)


def _agrees_with(summary: Path, jobs: list[Job[JobRecord]]) -> bool:
    """A summary from bertune 0.1 has no checksum, so it is recognised by its cells, which must match its jobs."""
    try:
        with summary.open(encoding="utf-8", newline="") as file:
            found = {row["job"]: row for row in csv.DictReader(file, strict=True)}
    except (UnicodeError, csv.Error, KeyError):
        return False
    # A job that had not finished then may have been resumed since, so its cells are not compared.
    unfinished = {name for name, row in found.items() if row.get("status") != "finished"}
    as_written = [
        replace(job, record=job.record.model_copy(update={"status": "failed"})) if job.name in unfinished else job
        for job in jobs
        if job.name in found
    ]
    expected = {row["job"]: row for row in _rows(rank(as_written))}
    if not found or found.keys() != expected.keys():
        return False
    return all(
        _normalized(cell) == _normalized(expected[name].get(column))
        for name, row in found.items()
        for column, cell in row.items()
        if not (name in unfinished and column in expected[name])
    )


def _normalized(cell: object) -> str:
    """Without the apostrophe that guards against formulas, and without `tied`, whose rule depends on the version."""
    return "" if cell is None else re.sub(r"^('+|tied(, |$))", "", str(cell))


def _rows(ranking: Ranking) -> Iterator[dict[str, object]]:
    for number, table in enumerate(ranking.tables, 1):
        for place, group in enumerate(table.groups, 1):
            summary: dict[str, object] = {"monitor": table.monitor, "mean": round(group.mean, 6)}
            summary["spread"] = group.spread and round(group.spread, 6)
            if len(ranking.tables) > 1:
                summary["table"] = number
            yield from (_row(ranking, job, place, summary | {"remark": remark(group)}) for job in group.jobs)
    yield from (_row(ranking, job, None, {}) for job in ranking.unfinished)


def _row(ranking: Ranking, job: Job[JobRecord], place: int | None, summary: dict[str, object]) -> dict[str, object]:
    record, seconds = job.record, None
    seed = record.config.seed if isinstance(record, RunRecord) else job.overrides.get("seed")
    row = {"rank": place, "job": job.name, "status": record.status, **ranking.settings(job), "seed": seed, **summary}
    if isinstance(record, TrainedRecord):
        seconds = record.train_seconds
        for split, scores in record.metrics.items():
            row |= {f"{split}_{name}": value for name, value in scores.items()}
    return row | {"train_seconds": seconds, "error": job.shareable_error}
