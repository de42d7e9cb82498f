"""Predicting with a saved model, a stock one or an export."""

import os
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bertune.config.schema import PRECISIONS
from bertune.core import terminal
from bertune.core.quiet import quiet_libraries
from bertune.core.records import Record
from bertune.core.terminal import Bar
from bertune.data.encoding import Text, TextEncoder
from bertune.data.rows import Rows
from bertune.errors import UserError, counted
from bertune.inference.manifest import Manifest, find_model
from bertune.inference.runtime import GRAPH, OnnxEngine, is_export
from bertune.inference.scoring import Engine, Scoring
from bertune.inference.training_rows import TrainingRows
from bertune.runs import Run
from bertune.tasks.examples import Examples, TokenList
from bertune.tasks.metrics.diagnosis import diagnose
from bertune.tasks.metrics.evaluation import Evaluation
from bertune.tasks.probabilities import as_plain

if TYPE_CHECKING:
    from bertune.inference.engine import TorchEngine
    from bertune.nn.heads import Head

# Rows are tokenised and sorted a chunk at a time.
CHUNK_ROWS, CHUNK_CHARACTERS = 4096, 2_000_000


def load(
    source: str | os.PathLike[str],
    head: "str | type[Head] | None" = None,
    precision: str | None = None,
    windows: bool = False,
    device: Any = None,
) -> "Predictor":
    """Open a run, its `model/`, an export, or any stock Hugging Face model by folder or Hub id.

    `head` is needed only for a model trained with your own head class. `precision` is by default that of the
    run's own scoring. With `windows`, long texts are read whole, in overlapping windows, instead of being cut.
    """
    if precision is not None and precision not in PRECISIONS:
        raise UserError(f"The precision must be one of {', '.join(PRECISIONS)}, not {precision!r}.")
    found = find_model(os.fspath(source))
    if isinstance(found, Path) and (run := Run(found.absolute().parent)).model == found.absolute():
        run.note_if_unfinished()
    engine: Engine
    if isinstance(found, Path) and is_export(found):
        if precision is not None:
            raise UserError(f"{found} is an export, which computes as it was made. Leave the precision out.")
        if head is not None:
            raise UserError(f"{found} is an export, which has its head built in. Leave the class out.")
        manifest = Manifest.read(found)
        engine, encoder = OnnxEngine(found / GRAPH), manifest.encoder(found)
    else:
        import torch  # an export has no need of it

        from bertune.core.hardware import set_up
        from bertune.inference.engine import TorchEngine
        from bertune.inference.saved import load_model, load_stock

        with quiet_libraries():
            network, tokenizer, manifest = (
                load_model(found, head) if isinstance(found, Path) else load_stock(found, head)
            )
        device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        set_up(device)
        engine = TorchEngine(network.to(device), device, precision or manifest.precision)
        encoder = TextEncoder.like(tokenizer, manifest.text)
    if windows:
        encoder.settings = replace(encoder.settings, truncation="windows")
    return Predictor(engine, encoder, manifest, found.resolve() if isinstance(found, Path) else None)


class Predictor:
    """Cleans and cuts texts as training did, and answers in the order given."""

    def __init__(self, engine: Engine, encoder: TextEncoder, manifest: Manifest, folder: Path | None = None) -> None:
        self.engine, self.encoder, self.manifest, self.task = engine, encoder, manifest, manifest.fitted_task
        self.folder = folder

    @property
    def labels(self) -> list[str]:
        return self.task.labels

    def predict(self, texts: str | Iterable[Any], explain: bool = False) -> list[Record]:
        """For each text or tuple of texts: those texts, a `prediction`, and what else the task gives."""
        inputs = self._inputs(texts)
        answers = self.answers(inputs, len(inputs), explain=explain)
        return [self.task.fields(text) | answer for text, answer in zip(inputs, answers, strict=True)]

    def evaluate(self, texts: Iterable[Any], labels: Iterable[object] | None = None) -> dict[str, float]:
        """Score the model. Labels are as a file would hold them; a model that fills masks needs none."""
        inputs = self._inputs(texts)
        given = [True] * len(inputs) if self.task.SELF_SUPERVISED else [] if labels is None else list(labels)
        if not inputs or len(inputs) != len(given):
            raise UserError(f"Expected one label for each text, but got {len(given)} for {len(inputs)}.")
        checked = self.task.labels_of(Rows.given(inputs, [self.task.reader.read_label(label) for label in given]))
        return self.evaluation(inputs, checked).scores

    def evaluation(self, texts: Iterable[Text], labels: Sequence[Any]) -> Evaluation:
        """Score any number of rows, and say on standard error what would make the scores misleading."""
        training, trained_on = TrainingRows.beside(self.folder), 0

        def counting() -> Iterator[Text]:
            nonlocal trained_on
            for text in texts:
                trained_on += text in training
                yield text

        evaluation = Evaluation(self.task, self._answers(counting(), len(labels), labels))
        if trained_on:
            terminal.note(
                f"The model was trained on {trained_on:,} of the {counted(len(labels), 'row')} here. "
                "Its score on those says nothing about new texts.",
                "Warning",
            )
        class_rows = dict(zip(self.labels, training.class_rows.tolist(), strict=False))
        for finding in diagnose(self.task, evaluation.scores, evaluation.outcomes, "text", class_rows):
            terminal.note(finding.message, "Warning")
        return evaluation

    def scored(self, texts: Iterable[Text], labels: Sequence[Any]) -> list[Record]:
        """Each row's answer, with its label."""
        return list(self._answers(texts, len(labels), labels))

    def answers(self, texts: Iterable[Text], count: int, explain: bool = False) -> Iterator[Record]:
        """Each row's answer, as plain data."""
        with closing(self._answers(texts, count, explain=explain)) as answers:
            yield from map(as_plain, answers)

    def _answers(
        self, texts: Iterable[Text], count: int, labels: Iterable[Any] | None = None, explain: bool = False
    ) -> Generator[Record, None, None]:
        """Holds one chunk of rows at a time."""
        with closing(Bar("Explain" if explain else "Predict", count)) as bar:
            for chunk, chunk_labels in _chunks(texts, repeat(None) if labels is None else labels):
                tokens = TokenList(self.task.tokenize(self.encoder, chunk, labels is not None))
                examples = Examples(self.task, self.encoder, tokens, None if labels is None else chunk_labels)
                scoring = Scoring(self.engine, examples)
                scoring.run_all(None if explain else bar)
                for text, answer in zip(chunk, scoring.answers(chunk), strict=True):
                    if explain:
                        answer["explanation"] = self.explain(text, answer)
                        bar.advance(1)
                    yield answer

    def explain(self, text: Text, answer: Record) -> list[Record]:
        engine = self.torch_engine("Explaining")
        from bertune.inference.explanation import explanation

        return explanation(engine, self.task, self.encoder, text, answer)

    def embed(self, texts: str | Iterable[Any], tokens: bool = False) -> Any:
        """The last layer's vectors: an array of each text's [CLS], or with `tokens` a list of [tokens, hidden] arrays.

        Texts are cut to length. `bertune inspect` shows which token each vector is for.
        """
        engine, inputs = self.torch_engine("Embedding"), self._inputs(texts, (1, 2))
        framing = self.task.framing(self.encoder, self.encoder.settings.max_length)
        vectors: list[np.ndarray] = []
        with closing(Bar("Embed", len(inputs))) as bar:
            for chunk, _ in _chunks(inputs, repeat(None)):
                sequences = [framing.frame([one.ids for one in row]) for row in self.encoder.tokenize(chunk)]
                vectors += engine.states(sequences, cls_only=not tokens)
                bar.advance(len(chunk))
        return vectors if tokens else np.array(vectors, np.float32).reshape(-1, engine.network.model.config.hidden_size)

    def torch_engine(self, purpose: str) -> "TorchEngine":
        if not hasattr(self.engine, "network"):
            raise UserError(f"{purpose} needs the run itself: an export holds only what predicting takes.")
        return self.engine  # type: ignore[return-value]

    def _inputs(self, texts: str | Iterable[Any], counts: Sequence[int] = ()) -> list[Text]:
        if isinstance(texts, Mapping) or hasattr(texts, "columns"):  # going through it would give its keys
            raise UserError("Give the texts themselves, such as table['text'], and not the whole table.")
        inputs = [self.task.text_from(given) for given in ([texts] if isinstance(texts, str) else texts)]
        counts = counts or self.manifest.text_counts
        count = len(inputs[0]) if inputs and len(inputs[0]) in counts else counts[0]
        for place, parts in enumerate(inputs):
            if len(parts) != count or not all(isinstance(part, str) for part in parts):
                wanted = {1: "a string", 2: "a pair of strings"}.get(count, f"a tuple of {count} strings")
                given = parts[0] if len(parts) == 1 else parts
                raise UserError(f"This model takes {wanted} at a time, but input {place} is {given!r:.80}.")
        return inputs


def _chunks(texts: Iterable[Text], labels: Iterable[Any]) -> Iterator[tuple[list[Text], list[Any]]]:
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
