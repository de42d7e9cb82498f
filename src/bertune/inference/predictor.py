"""Predicting with a saved model, a stock one or an export."""

import os
from collections.abc import Generator, Iterable, Iterator, Sequence, Sized
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, replace
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from bertune.config.schema import PRECISIONS, FileOptions
from bertune.core import terminal
from bertune.core.quiet import quiet_libraries
from bertune.core.records import Record
from bertune.core.terminal import Bar
from bertune.data.encoding import Text, TextEncoder
from bertune.data.frames import as_table, is_frame
from bertune.errors import UserError, counted
from bertune.inference.inputs import labelled_lists, labelled_table, listed_texts, note_blanks, table_texts
from bertune.inference.manifest import Manifest, find_model
from bertune.inference.runtime import GRAPH, OnnxEngine, is_export
from bertune.inference.scoring import Engine, Scoring
from bertune.inference.training_rows import TrainingRows
from bertune.runs import Run
from bertune.tasks import Task
from bertune.tasks.examples import Examples, TokenList
from bertune.tasks.metrics.diagnosis import diagnose
from bertune.tasks.metrics.evaluation import Evaluation
from bertune.tasks.probabilities import as_plain

if TYPE_CHECKING:
    import torch

    from bertune.inference.engine import TorchEngine
    from bertune.nn.heads import Head

# Rows are tokenised and sorted a chunk at a time.
CHUNK_ROWS, CHUNK_CHARACTERS = 4096, 2_000_000
MIN_BAR_ROWS = 32  # a smaller call gets no progress bar
EXPLANATION_COST = 30  # in predictions


def load(
    source: str | os.PathLike[str],
    head: "str | type[Head] | None" = None,
    precision: str | None = None,
    windows: bool = False,
    device: "str | int | torch.device | None" = None,
    cuda_graphs: bool = False,
) -> "Predictor":
    """Open a run, its `model/`, an export, or any stock Hugging Face model by folder or Hub id.

    `head` is needed only for a model trained with your own head class. `precision` is by default that of the
    run's own scoring. With `windows`, long texts are read whole, in overlapping windows, instead of being cut.
    With `cuda_graphs`, small calls on a GPU are replayed from CUDA graphs once their shape has repeated.
    """
    if precision is not None and precision not in PRECISIONS:
        raise UserError(f"The precision must be one of {', '.join(PRECISIONS)}, not {precision!r}.")
    found = find_model(os.fspath(source))
    if isinstance(found, Path) and (run := Run(found.absolute().parent)).model == found.absolute():
        run.note_if_unfinished()
    engine: Engine
    if isinstance(found, Path) and is_export(found):
        if precision is not None:
            raise UserError(
                f"{found} is an export, whose precision was fixed when it was made. Leave the precision out."
            )
        if head is not None:
            raise UserError(f"{found} is an export, which has its head built in. Leave the class out.")
        manifest = Manifest.read(found)
        engine, encoder = OnnxEngine(found / GRAPH), manifest.encoder(found)
    else:
        import torch  # slow to import, and an export does not need it

        from bertune.core.hardware import set_up
        from bertune.inference.engine import TorchEngine
        from bertune.inference.saved import load_model, load_stock

        with quiet_libraries():
            network, tokenizer, manifest = (
                load_model(found, head) if isinstance(found, Path) else load_stock(found, head)
            )
        default = "cuda" if torch.cuda.is_available() else "cpu"
        device = torch.device(default if device is None else device)
        set_up(device)
        engine = TorchEngine(network.to(device), device, precision or manifest.precision, cuda_graphs)
        encoder = TextEncoder.like(tokenizer, manifest.text)
    if windows:
        encoder.settings = replace(encoder.settings, truncation="windows")
    return Predictor(engine, encoder, manifest, found.resolve() if isinstance(found, Path) else None)


@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    """Cleans and cuts texts as training did, and answers in the order given. Threads may share one."""

    engine: Engine
    encoder: TextEncoder
    manifest: Manifest
    folder: Path | None = None

    @property
    def task(self) -> Task:
        return self.manifest.fitted_task

    @property
    def labels(self) -> list[str]:
        return list(self.task.labels)

    def predict(
        self,
        texts: Iterable[object],
        explain: bool = False,
        *,
        text: str | None = None,
        text_pair: str | None = None,
        choices: list[str] | None = None,
    ) -> list[Record]:
        """A record for each row, blank ones too: its texts, a `prediction`, and what else the task gives.

        `texts` is one text, a list of texts or of tuples of them, a DataFrame or a Dataset. The keywords name a
        table's columns. By default they are those of training, or else are found as in a file.
        """
        options = FileOptions(text=text, text_pair=text_pair, choices=choices)
        if not is_frame(texts):
            _refuse_column_names(options)
            rows = listed_texts(texts, self.task, self.manifest.text_counts)
            note_blanks(rows)
        elif isinstance(texts, Sized) and len(texts) == 0:
            rows = []
        else:
            rows = list(table_texts(as_table(texts, "The table"), options, self.manifest))
        answers = self.answers(rows, len(rows), explain=explain)
        return [self.task.fields(row) | answer for row, answer in zip(rows, answers, strict=True)]

    def evaluate(
        self,
        texts: Iterable[object],
        labels: Iterable[object] | None = None,
        *,
        text: str | None = None,
        text_pair: str | None = None,
        label: str | None = None,
        choices: list[str] | None = None,
    ) -> dict[str, float]:
        """Score the model on texts and their labels, or on a table that has both, as `predict` takes them.

        Labels are as a file would hold them; a masked language model needs none. Rows with a blank are left out.
        """
        options = FileOptions(text=text, text_pair=text_pair, label=label, choices=choices)
        if not is_frame(texts):
            _refuse_column_names(options)
            rows = listed_texts(texts, self.task, self.manifest.text_counts)
            return self.evaluation(*labelled_lists(rows, labels, self.task)).scores
        if labels is not None:
            raise UserError("A table holds its own labels. Name their column with label=, or pass the texts as a list.")
        return self.evaluation(*labelled_table(as_table(texts, "The table"), options, self.manifest)).scores

    def evaluation(self, texts: Iterable[Text], labels: Sequence[object]) -> Evaluation:
        """Score any number of rows, and say on standard error what would make the scores misleading."""
        training, trained_on = TrainingRows.beside(self.folder), 0

        def count_training_rows() -> Iterator[Text]:
            nonlocal trained_on
            for text in texts:
                trained_on += text in training
                yield text

        evaluation = Evaluation(self.task, self._answers(count_training_rows(), len(labels), labels))
        if trained_on:
            terminal.note(
                f"The model was trained on {trained_on:,} of the {counted(len(labels), 'row')} here. "
                "Its score on those says nothing about new texts.",
                "Warning",
            )
        class_rows = dict(zip(self.labels, training.class_rows.tolist(), strict=False))
        for warning in diagnose(self.task, evaluation.scores, evaluation.outcomes, "text", class_rows):
            terminal.note(warning.message, "Warning")
        return evaluation

    def scored(self, texts: Iterable[Text], labels: Sequence[object]) -> list[Record]:
        """Each row's answer, with its label."""
        return list(self._answers(texts, len(labels), labels))

    def answers(self, texts: Iterable[Text], count: int, explain: bool = False) -> Iterator[Record]:
        """Each row's answer, as plain data."""
        with closing(self._answers(texts, count, explain=explain)) as answers:
            yield from map(as_plain, answers)

    def _answers(
        self, texts: Iterable[Text], count: int, labels: Iterable[object] | None = None, explain: bool = False
    ) -> Generator[Record, None, None]:
        """Holds one chunk of rows at a time."""
        with _progress("Explain", count, EXPLANATION_COST) if explain else _progress("Predict", count) as bar:
            for chunk, chunk_labels in _chunks(texts, repeat(None) if labels is None else labels):
                tokens = TokenList(self.task.tokenize(self.encoder, chunk, labels is not None))
                examples = Examples(self.task, self.encoder, tokens, None if labels is None else chunk_labels)
                scoring = Scoring(self.engine, examples)
                scoring.run_all(None if explain else bar)
                for text, answer in zip(chunk, scoring.answers(chunk), strict=True):
                    if explain:
                        answer["explanation"] = self.explain(text, answer)
                        if bar:
                            bar.advance(1)
                    yield answer

    def explain(self, text: Text, answer: Record) -> list[Record]:
        engine = self.torch_engine("Explaining")
        from bertune.inference.explanation import explanation

        return explanation(engine, self.task, self.encoder, text, answer)

    def embed(self, texts: Iterable[object], tokens: bool = False) -> np.ndarray | list[np.ndarray]:
        """The last layer's vectors: an array of each text's [CLS], or with `tokens` a list of [tokens, hidden] arrays.

        Texts are cut to length. `bertune inspect` shows which token each vector is for.
        """
        engine, inputs = self.torch_engine("Embedding"), listed_texts(texts, self.task, (1, 2))
        note_blanks(inputs)
        framing = self.task.framing(self.encoder, self.encoder.settings.max_length)
        vectors: list[np.ndarray] = []
        with _progress("Embed", len(inputs)) as bar:
            for chunk, _ in _chunks(inputs, repeat(None)):
                sequences = [framing.frame([part.ids for part in row]) for row in self.encoder.tokenize(chunk)]
                vectors += engine.states(sequences, cls_only=not tokens)
                if bar:
                    bar.advance(len(chunk))
        return vectors if tokens else np.array(vectors, np.float32).reshape(-1, engine.network.model.config.hidden_size)

    def torch_engine(self, purpose: str) -> "TorchEngine":
        if isinstance(self.engine, OnnxEngine):
            raise UserError(f"{purpose} needs the run itself: an export can only predict.")
        from bertune.inference.engine import TorchEngine

        assert isinstance(self.engine, TorchEngine)
        return self.engine


def _refuse_column_names(options: FileOptions) -> None:
    if named := [name for name, value in vars(options).items() if value is not None]:
        raise UserError(f"{named[0]}= names a column, so it needs a DataFrame or a Dataset. Leave it out.")


def _progress(title: str, rows: int, row_cost: int = 1) -> AbstractContextManager[Bar | None]:
    return closing(Bar(title, rows)) if rows * row_cost >= MIN_BAR_ROWS else nullcontext()


def _chunks(texts: Iterable[Text], labels: Iterable[object]) -> Iterator[tuple[list[Text], list[object]]]:
    chunk, chunk_labels, size = [], [], 0
    for text, label in zip(texts, labels, strict=False):
        chunk.append(text)
        chunk_labels.append(label)
        size += sum(map(len, text))
        if len(chunk) == CHUNK_ROWS or size >= CHUNK_CHARACTERS:
            yield chunk, chunk_labels
            chunk, chunk_labels, size = [], [], 0
    if chunk:
        yield chunk, chunk_labels
