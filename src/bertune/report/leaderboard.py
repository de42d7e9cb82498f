"""A ranking as a table: in the terminal, and as `summary.csv`."""

import csv
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from bertune.core import terminal
from bertune.core.overwriting import adopt, claim, may_replace, writing
from bertune.data.files.writers import write_csv
from bertune.runs.jobs import Job
from bertune.runs.ranking import Group, Ranking, rank


def describe(settings: dict[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in settings.items()) or "(the same settings)"


def remark(group: Group) -> str:
    return ", ".join(["tied", *group.remarks] if group.tied else group.remarks)


def show_ranking(ranking: Ranking) -> None:
    for comparable in ranking.tables:
        lines = [["settings", "job ids", f"validation {comparable.monitor}", "spread", "training", ""]]
        for group in comparable.groups:
            spread = "-" if group.spread is None else f"{group.spread:.4f}"
            cells = [f"{group.mean:.4f}", spread, terminal.duration(group.seconds), remark(group)]
            lines.append([describe(group.settings), ",".join(job.name for job in group.jobs), *cells])
        if comparable is ranking.tables[-1]:
            lines += [_unfinished_line(ranking, job) for job in ranking.unfinished]
        terminal.table(lines)
        terminal.say()
        terminal.say("Verdict", comparable.verdict)
    for job in [job for job in ranking.unfinished if job.result.get("error")][:5]:
        terminal.note(job.result["error"], f"Job {job.name}", "red")
    if len(ranking.tables) > 1:
        terminal.note("Jobs with different validation rows or metrics cannot be compared, and are ranked apart.")


def _unfinished_line(ranking: Ranking, job: Job) -> list[str]:
    return [describe(ranking.settings(job)), job.name, "-", "-", "-", job.status]


def write_summary(ranking: Ranking, path: Path, texts: bool) -> None:
    """One row a job, the best settings first. Errors may quote the data, so they come only with `texts`."""
    rows = list(_rows(ranking))
    columns = dict.fromkeys(name for row in rows for name in row if texts or name != "error")
    if may_replace(path):
        with writing(path) as draft, draft.open("w", encoding="utf-8", errors="replace", newline="") as file:
            write_csv(({name: row.get(name) for name in columns} for row in rows), file)


def claim_summary(path: Path, jobs: list[Job], force: bool) -> None:
    """Refuse now if `path` is not the summary that bertune wrote of `jobs`."""
    adopt(path, lambda file: _agrees_with(file, jobs))
    claim(path, force)


def _agrees_with(summary: Path, jobs: list[Job]) -> bool:
    """A summary from before bertune kept checksums is known by its cells, which must be what its jobs say."""
    try:
        with summary.open(encoding="utf-8", newline="") as file:
            found = {row["job"]: row for row in csv.DictReader(file, strict=True)}
    except (UnicodeError, csv.Error, KeyError):
        return False
    # A job that had not finished then may have been resumed since, so what bertune says of it is not compared.
    unfinished = {name for name, row in found.items() if row.get("status") != "finished"}
    as_then = [
        replace(job, result=job.result | {"status": "failed"}) if job.name in unfinished else job
        for job in jobs
        if job.name in found
    ]
    expected = {row["job"]: row for row in _rows(rank(as_then))}
    if not found or found.keys() != expected.keys():
        return False
    return all(
        _comparable(cell) == _comparable(expected[name].get(column))
        for name, row in found.items()
        for column, cell in row.items()
        if not (name in unfinished and column in expected[name])
    )


def _comparable(cell: object) -> str:
    """Without the apostrophe that guards against formulas, and without `tied`, whose rule depends on the version."""
    return "" if cell is None else re.sub(r"^('+|tied(, |$))", "", str(cell))


def _rows(ranking: Ranking) -> Iterator[dict[str, Any]]:
    def row(job: Job, place: int | None = None, **more: Any) -> dict[str, Any]:
        result = job.result
        seed = result["config"]["seed"] if "config" in result else job.overrides.get("seed")
        scores = {
            f"{split}_{name}": value for split, one in result.get("metrics", {}).items() for name, value in one.items()
        }
        first = {"rank": place, "job": job.name, "status": job.status, **ranking.settings(job), "seed": seed}
        return first | more | scores | {"train_seconds": result.get("train_seconds"), "error": job.shareable_error}

    for number, comparable in enumerate(ranking.tables, 1):
        for place, group in enumerate(comparable.groups, 1):
            summary = {"mean": round(group.mean, 6), "spread": group.spread and round(group.spread, 6)}
            summary |= {"table": number} if len(ranking.tables) > 1 else {}
            yield from (
                row(job, place, monitor=comparable.monitor, **summary, remark=remark(group)) for job in group.jobs
            )
    yield from map(row, ranking.unfinished)
