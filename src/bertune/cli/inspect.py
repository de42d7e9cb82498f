"""`bertune inspect`: what the model is given for a text or a pair."""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from bertune.core import terminal
from bertune.core.quiet import quiet_libraries
from bertune.core.records import Record
from bertune.data.encoding import TextEncoder, stock_settings
from bertune.data.framing import Framing
from bertune.errors import UserError
from bertune.inference.manifest import Manifest, find_model

SHOWN_CUT_TOKENS = 60


def command(args: argparse.Namespace) -> None:
    encoder = _encoder(args.model)
    changes = {"max_length": args.max_length, "truncation": args.truncation}
    settings = replace(encoder.settings, **{key: value for key, value in changes.items() if value is not None})
    texts = tuple(text for text in (args.text, args.second) if text is not None)
    if settings.max_length < (shortest := encoder.templates[len(texts)].specials + len(texts)):
        raise UserError(f"--max-length must be at least {shortest}, to leave room beside the special tokens.")
    report = describe(Framing(encoder, settings.max_length, settings.truncation), texts)
    if args.json:
        print(json.dumps(report))
        return
    columns = zip(*(report[key] for key in ("tokens", "ids", "segment_ids", "attention_mask", "special")), strict=True)
    lines = [[token, *map(str, numbers), "special" if special else ""] for token, *numbers, special in columns]
    terminal.table([["token", "id", "segment", "mask", ""], *lines])
    terminal.say()
    terminal.say("Length", f"{len(lines)} tokens, of at most {settings.max_length}")
    if cut := report["cut"]:
        policy = "left to later windows" if settings.truncation == "windows" else f"keeping the {settings.truncation}"
        more = " ..." if len(cut) > SHOWN_CUT_TOKENS else ""
        terminal.say("Cut", f"{len(cut):,}, {policy}: {' '.join(cut[:SHOWN_CUT_TOKENS])}{more}")


def describe(framing: Framing, texts: tuple[str, ...]) -> Record:
    (tokens,) = framing.encoder.tokenize([texts])
    ids, to_token = [part.ids for part in tokens], framing.encoder.backend.id_to_token
    sequence, sources = framing.frame(ids), framing.sources(list(map(len, ids)))
    return {
        "tokens": list(map(to_token, sequence.ids.tolist())),
        "ids": sequence.ids.tolist(),
        "segment_ids": sequence.segments.tolist(),
        "attention_mask": [1] * len(sequence.ids),  # nothing is padded
        "special": (sources < 0).tolist(),
        "cut": list(map(to_token, np.delete(np.concatenate(ids), sources[sources >= 0]).tolist())),
    }


def _encoder(model: str) -> TextEncoder:
    if isinstance(found := find_model(model), Path):
        manifest = Manifest.read(found)
        encoder = manifest.encoder(found)
        truncation = manifest.fitted_task.framing(encoder, manifest.text.max_length).truncation
        encoder.settings = replace(manifest.text, truncation=truncation)
        return encoder
    from bertune.nn.pretrained import load_tokenizer

    with quiet_libraries():
        tokenizer = load_tokenizer(found)
    longest = 512 if tokenizer.model_max_length > 10**6 else tokenizer.model_max_length  # it is huge if it is not set
    return TextEncoder.like(tokenizer, stock_settings(tokenizer, longest))
