"""Writing a run's `predictions/` folder."""

from collections.abc import Iterable

from bertune.core.overwriting import writing_in_training
from bertune.core.records import Record
from bertune.data.files.writers import write_json_lines
from bertune.runs import Run
from bertune.tasks.corpus import Corpus
from bertune.tasks.examples import Examples
from bertune.tasks.probabilities import as_stored


def write_predictions(run: Run, name: str, corpus: Corpus, examples: Examples, records: Iterable[Record]) -> None:
    """Write each row's number, texts and prediction, its `length` in tokens, and whether it was `cut`."""
    split = corpus.splits[name]
    columns = split.numbers.tolist(), examples.tokens.lengths.sum(1).tolist(), examples.cut_rows().tolist()
    lines = (
        {"row": number, **corpus.task.fields(text), **as_stored(record), "length": length, "cut": cut}
        for text, record, number, length, cut in zip(split.texts(), records, *columns, strict=True)
    )
    path = run.predictions_file(name)
    with writing_in_training(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        write_json_lines(lines, file)
