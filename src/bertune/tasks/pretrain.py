"""BERT's own pretraining on plain text. The resulting model fills in [MASK]."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bertune.config.schema import DataConfig, FileOptions, TaskOptions
from bertune.core.head_spec import HeadSpec
from bertune.core.records import Record
from bertune.core.sequences import Encoded
from bertune.data.encoding import NO_SPANS, Text, TextEncoder, Tokens
from bertune.data.files import Columns, Need, Table
from bertune.data.framing import Framing, Windows
from bertune.data.labels import label_key
from bertune.data.rows import Rows
from bertune.data.splits import Split, hold_out
from bertune.errors import UserError
from bertune.tasks.base import Example, SequenceOutput, Task
from bertune.tasks.masking import chosen_count, corrupt, mask_token, sentence_pair
from bertune.tasks.metrics.pretrain import ROW_SUMS, PretrainingScorer
from bertune.tasks.reader import Reader

CANDIDATES = 5  # shown for each [MASK]


class PretrainingReader(Reader):
    """Keeps pretraining away from every text that a later fine-tuning on the same source will be scored on."""

    SOURCE_SPLITS = ("train",)

    def columns(self, table: Table, options: FileOptions, need: Need) -> Columns:
        """Only the first text of a pair is used."""
        return replace(super().columns(table, options, "ignored"), text_pair=None)

    def filter_training(self, split: Split, table: Table, data: DataConfig) -> tuple[Split, list[str]]:
        """If the table has labels, leave out the texts that fine-tuning on it would hold out, stratified or not."""
        try:
            rows = Reader().read(table, data, "optional")
        except UserError as error:
            raise UserError(f"{error} Pretraining needs it to leave out what fine-tuning will validate on.") from error
        if rows.labels is None:
            return split, []
        keys = rows.keys[rows.usable]
        _, classes = np.unique(list(map(label_key, rows.usable_labels)), return_inverse=True)
        held = hold_out(keys, classes, data.validation_size)
        held |= hold_out(keys, np.zeros_like(classes), data.validation_size)
        left_out = np.isin(split.keys, split.keys[np.isin(split.positions, rows.usable[held])])
        note = f"Left out {left_out.sum():,} texts, which fine-tuning on these columns would hold out for validation."
        return split.select(~left_out), [note]


@dataclass(frozen=True)
class Pretraining(Task[bool]):
    """Every row's label is True, which makes `encode` mask it. In validation a text always gets the same masks."""

    next_sentence: bool = False

    NAME = "pretrain"
    SCORER = PretrainingScorer
    reader = PretrainingReader()
    FIELDS = ("text",)
    PIPELINE = "fill-mask"
    EXAMPLE_TEXT = "The film was [MASK]."
    PER_TOKEN = TYPED_SPECIALS = VALIDATE_BEFORE_TRAINING = True
    NEEDS_LABELS = False

    @classmethod
    def fit(cls, rows: Rows, options: TaskOptions) -> Self:
        return cls(next_sentence=options.next_sentence)

    def labels_of(self, rows: Rows) -> list[bool]:
        return [True] * len(rows.usable)

    def head_spec(self) -> HeadSpec:
        return HeadSpec("MaskedLM", "masked", options={"next_sentence": self.next_sentence})

    def framing(self, encoder: TextEncoder, max_length: int) -> Framing:
        if self.next_sentence:  # leave room for the special tokens that a second text brings
            max_length -= encoder.templates[2].specials - encoder.templates[1].specials
        return Framing(encoder, max_length, "windows", overlap=0)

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

    def encode(self, example: Example[bool]) -> list[Encoded]:
        encoder = example.framing.encoder
        sequence = example.framing.frame([example.tokens[0].ids], example.start)
        if example.label is None:
            is_mask = sequence.ids == encoder.specials[mask_token(encoder)]
            return [sequence._replace(output_tokens=np.flatnonzero(is_mask))]

        positions, count, follows = sequence.text_positions, int(chosen_count(len(sequence.kept))), True
        rng = np.random.default_rng([*example.seed, zlib.crc32(sequence.ids.tobytes())])
        if self.next_sentence:
            first, second, follows = sentence_pair(
                sequence.ids[positions], self._other_text(example, rng), encoder, rng
            )
            ids, segments, second_start = encoder.templates[2].fill([first, second])
            positions = np.concatenate([positions[: len(first)], second_start + np.arange(len(second))])
            sequence = Encoded(ids, segments)
        ids, output_tokens = corrupt(sequence.ids, positions, count, encoder, rng)
        not_next = np.full(len(output_tokens), not follows, np.int64)
        targets = np.column_stack([sequence.ids[output_tokens], not_next])
        return [sequence._replace(ids=ids, output_tokens=output_tokens, targets=targets)]

    @staticmethod
    def _other_text(example: Example[bool], rng: np.random.Generator) -> np.ndarray:
        """The ids of another row, for a false pair: of 8 random rows, one that is long enough, or else the longest."""
        own, enough = example.tokens[0].ids, min(len(example.tokens[0].ids), example.framing.max_length)
        rows = (example.all_rows[row][0].ids for row in rng.integers(len(example.all_rows), size=8).tolist())
        others = (ids for ids in rows if not np.array_equal(ids, own))
        return max(others, key=lambda ids: min(len(ids), enough), default=own[:0])

    def compact_output(self, result: SequenceOutput) -> SequenceOutput:
        """Keep only the `ROW_SUMS` when scoring, and otherwise each mask's likeliest ids and their probabilities."""
        sequence, outputs = result
        words = outputs[:, : -2 if self.next_sentence else None]
        if sequence.targets is None:
            best = np.argsort(-words, 1)[:, :CANDIDATES]
            return SequenceOutput(sequence, np.stack([best, np.exp(np.take_along_axis(words, best, 1))], -1))
        true, not_next = sequence.targets.T
        pair = outputs[:1, -2:].argmax(1) == not_next[:1] if self.next_sentence else np.empty(0)
        loss = -words[np.arange(len(true)), true].sum()
        sums = [len(true), (words.argmax(1) == true).sum(), loss, len(pair), pair.sum()]
        return SequenceOutput(sequence, np.array(sums))

    def answer(self, text: Text, tokens: list[Tokens], results: list[SequenceOutput], encoder: TextEncoder) -> Record:
        if results[0].sequence.targets is not None:
            return dict(zip(ROW_SUMS, np.sum([result.outputs for result in results], 0).tolist(), strict=True))
        masks = [
            [
                {"token": encoder.backend.decode([int(token)], False).strip(), "probability": float(probability)}
                for token, probability in candidates
            ]
            for result in results
            for candidates in result.outputs
        ]
        fills = [str(candidates[0]["token"]).removeprefix("##") for candidates in masks]
        parts = zip(self._around_masks(text[0], encoder), [*fills, ""], strict=True)
        return {"prediction": "".join(part + fill for part, fill in parts), "masks": masks}

    def example_output(self) -> Record:
        return {"prediction": "", "masks": [[{"token": "", "probability": 1.0}]]}
