"""What follows training: intervals, explanations, the test score, the model card and the report.

All of it uses the model as it was saved, so a model that would not load cannot finish a run.
"""

from contextlib import closing

import torch

from bertune.config.schema import Config
from bertune.core import terminal
from bertune.core.records import Record
from bertune.core.storage import write_json
from bertune.errors import UserError
from bertune.inference.card import write_model_card
from bertune.inference.predictor import Predictor, load
from bertune.inference.scoring import Scoring
from bertune.report import write_report
from bertune.runs import Run
from bertune.tasks.corpus import Corpus
from bertune.tasks.metrics.evaluation import Evaluation
from bertune.training.datamodule import examples_of
from bertune.training.predictions import write_predictions

EXPLAINED_ROWS, EXPLAINED_TOKENS = 8, 1000


def finalize(config: Config, corpus: Corpus, run: Run, test: bool, device: torch.device | str | None = None) -> None:
    predictor = load(run, config.head._target_, device=device)
    if not run.analysis_file.exists():
        records = run.predictions("validation")
        resamples = _record_intervals(run, "validation", Evaluation(corpus.task, records))
        write_json(run.analysis_file, {"resamples": resamples, "explanations": _explain_worst(predictor, records)})
    if test and "test" in corpus.splits:
        _score_test(run, corpus, predictor)
    write_model_card(run)
    run.update(status="finished")
    write_report(run.path, config.report_texts)


def _record_intervals(run: Run, name: str, evaluation: Evaluation) -> dict[str, list[float]]:
    """Store a split's confidence intervals, and return the bootstrap draws behind them."""
    record = run.trained_record
    resamples = evaluation.resample([*evaluation.task.scorer.HEADLINES, record.monitor])
    run.update(intervals=record.intervals | {name: evaluation.intervals(resamples)})
    return resamples


def _score_test(run: Run, corpus: Corpus, predictor: Predictor) -> None:
    split, examples = corpus.splits["test"], examples_of(corpus, "test", predictor.encoder)
    scoring = Scoring(predictor.engine, examples)
    with closing(terminal.Bar("Test", len(split))) as bar:
        scoring.run_all(bar)
    records = scoring.answers(split.texts())
    if split.labels is not None:
        evaluation = Evaluation(corpus.task, records)
        run.update(metrics=run.trained_record.metrics | {"test": evaluation.scores})
        _record_intervals(run, "test", evaluation)
    write_predictions(run, "test", corpus, examples, records)  # last, since a sweep takes this file to mean done


def _explain_worst(predictor: Predictor, records: list[Record]) -> dict[int, list[Record]]:
    """Explanations of the worst mistakes, by row number: as many as take a few seconds."""
    task, explained, tokens = predictor.task, {}, 0
    for record in task.scorer.worst(records)[:EXPLAINED_ROWS]:
        try:
            explained[record["row"]] = predictor.explain(task.text_from_record(record), record)
        except UserError:  # not every task and head can be explained, and the report can do without
            break
        tokens += predictor.encoder.settings.max_length if record["cut"] else record["length"]
        if tokens > EXPLAINED_TOKENS:
            break
    return explained
