"""BERT's own pretraining on plain text. The model that comes of it fills in [MASK]."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from bertune.config.schema import FileOptions, TaskOptions
from bertune.core.head_spec import HeadSpec
from bertune.core.records import Record
from bertune.core.sequences import Encoded
from bertune.data.encoding import NO_SPANS, Text, TextEncoder, Tokens
from bertune.data.files import Columns, Need, Table, choose_columns
from bertune.data.framing import Framing, Windows
from bertune.data.rows import Rows
from bertune.tasks.base import Example, Metric, Piece, Task
from bertune.tasks.masking import chosen_count, corrupt, mask_token, sentence_pair

CANDIDATES = 5  # shown for each [MASK]
_TALLIES = ("masked", "masked_right", "masked_loss", "pairs", "pairs_right")


@dataclass(frozen=True)
class Pretraining(Task):
    """A row's label is only a True that asks for masking. When scoring, the masks depend on the text alone."""

    next_sentence: bool = False

    NAME = "pretrain"
    METRICS: ClassVar = {
        "loss": Metric("masked-token loss", -1),
        "accuracy": Metric("masked-token accuracy"),
        "next_sentence_accuracy": Metric("next-sentence accuracy", 0),
    }
    HEADLINES = ("loss", "accuracy")
    FIELDS = ("text",)
    PER_TOKEN = SELF_SUPERVISED = True
    PIPELINE = "fill-mask"
    GRADE = "masked-token accuracy"

    @classmethod
    def columns(cls, table: Table, options: FileOptions, need: Need) -> Columns:
        """Of a pair, it learns from the first text."""
        return replace(choose_columns(table, options, "ignored"), text_pair=None)

    @classmethod
    def fit(cls, rows: Rows, options: TaskOptions) -> Self:
        return cls(next_sentence=options.next_sentence)

    def labels_of(self, rows: Rows) -> list[bool]:
        return [True] * len(rows.usable)

    def head_spec(self) -> HeadSpec:
        return HeadSpec("MaskedLM", "masked", options={"next_sentence": self.next_sentence})

    def framing(self, encoder: TextEncoder, max_length: int) -> Framing:
        second_text = (encoder.templates[2].specials - encoder.templates[1].specials) * self.next_sentence
        return Framing(encoder, max_length - second_text, "windows", overlap=0)

    def tokenize(self, encoder: TextEncoder, texts: Sequence[Text], labelled: bool) -> list[list[Tokens]]:
        """In a text to be filled in, [MASK] is the model's mask token, however the model spells that."""
        if labelled:
            return encoder.tokenize(texts)
        mask, rows = encoder.specials[mask_token(encoder)], []
        for (text,) in texts:
            parts = self._around_masks(text, encoder)
            encodings = encoder.backend.encode_batch_fast([part.rstrip() for part in parts], add_special_tokens=False)
            ids = [token for encoding in encodings for token in (*encoding.ids, mask)][:-1]
            rows.append([Tokens(np.array(ids, np.int32), NO_SPANS)])
        return rows

    @staticmethod
    def _around_masks(text: str, encoder: TextEncoder) -> list[str]:
        return encoder.cleaned(text).replace(mask_token(encoder), "[MASK]").split("[MASK]")

    def loss_terms(self, windows: Windows) -> np.ndarray:
        return chosen_count(windows.kept)

    def encode(self, example: Example) -> list[Encoded]:
        encoder = example.framing.encoder
        sequence = example.framing.frame([example.tokens[0].ids], example.start)
        if example.label is None:
            return [sequence._replace(picks=np.flatnonzero(sequence.ids == encoder.specials[mask_token(encoder)]))]

        places, count, follows = sequence.places, chosen_count(len(sequence.kept)), True
        rng = np.random.default_rng([*example.seed, zlib.crc32(sequence.ids.tobytes())])
        if self.next_sentence:
            first, second, follows = sentence_pair(sequence.ids[places], self._other(example, rng), encoder, rng)
            ids, segments, lead = encoder.templates[2].fill([first, second])
            places = np.append(places[: len(first)], lead + np.arange(len(second)))
            sequence = Encoded(ids, segments)
        ids, picks = corrupt(sequence.ids, places, count, encoder, rng)
        targets = np.column_stack([sequence.ids[picks], np.full(len(picks), not follows)]).astype(np.int64)
        return [sequence._replace(ids=ids, picks=picks, targets=targets)]

    @staticmethod
    def _other(example: Example, rng: np.random.Generator) -> np.ndarray:
        """Another row's ids, long enough if a few tries find such. None of them if every row tried is this one."""
        own, enough = example.tokens[0].ids, min(len(example.tokens[0].ids), example.framing.max_length)
        rows = (example.others[row][0].ids for row in rng.integers(len(example.others), size=8))
        others = (ids for ids in rows if not np.array_equal(ids, own))
        return max(others, key=lambda ids: min(len(ids), enough), default=own[:0])

    def condense(self, piece: Piece) -> Piece:
        """To one row of tallies when scoring, and otherwise to each mask's likeliest ids and their probabilities."""
        sequence, outputs = piece
        words = outputs[:, : -2 if self.next_sentence else None]
        if sequence.targets is None:
            best = np.argsort(-words, 1)[:, :CANDIDATES]
            return Piece(sequence, np.stack([best, np.exp(np.take_along_axis(words, best, 1))], -1))
        true, apart = sequence.targets.T
        pair = (outputs[:1, -2:].argmax(1) == apart[:1])[: self.next_sentence]
        loss = -words[np.arange(len(true)), true].sum()
        return Piece(sequence, np.array([len(true), (words.argmax(1) == true).sum(), loss, len(pair), pair.sum()]))

    def answer(self, text: Text, tokens: list[Tokens], pieces: list[Piece], encoder: TextEncoder) -> Record:
        if pieces[0].sequence.targets is not None:
            return dict(zip(_TALLIES, np.sum([piece.outputs for piece in pieces], 0).tolist(), strict=True))
        masks = [
            [{"token": encoder.backend.decode([int(i)], False).strip(), "probability": float(p)} for i, p in candidates]
            for piece in pieces
            for candidates in piece.outputs
        ]
        fills = [str(candidates[0]["token"]).removeprefix("##") for candidates in masks]
        parts = zip(self._around_masks(text[0], encoder), [*fills, ""], strict=True)
        return {"prediction": "".join(part + fill for part, fill in parts), "masks": masks}

    def example_output(self) -> Record:
        return {"prediction": "", "masks": [[{"token": "", "probability": 1.0}]]}

    def facts(self, records: Sequence[Record]) -> tuple[Any, ...]:
        return tuple(np.array([record[name] for record in records]) for name in _TALLIES)

    def measures(self) -> dict[str, Callable[..., Any]]:
        def ratio(above: str, below: str) -> Callable[..., Any]:
            top, bottom = _TALLIES.index(above), _TALLIES.index(below)
            return lambda *tallies: tallies[top].sum() / (tallies[bottom].sum() or np.nan)

        return {
            "loss": ratio("masked_loss", "masked"),
            "accuracy": ratio("masked_right", "masked"),
            "next_sentence_accuracy": ratio("pairs_right", "pairs"),
        }

    def grade(self, record: Record) -> float:
        return record["masked_right"] / max(record["masked"], 1)

    def error_severity(self, record: Record) -> float:
        """No row has an answer of its own to be wrong about."""
        return 0.0
