"""Saving a tokenizer so that stock transformers treats texts as training did."""

import json
from pathlib import Path

from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerBase

from bertune.core.storage import write_json
from bertune.data.cleaning import add_cleaning, has_cleaning
from bertune.inference.manifest import TOKENIZER, Manifest


def save_tokenizer(folder: Path, tokenizer: PreTrainedTokenizerBase, manifest: Manifest) -> None:
    fills_masks = manifest.fitted_task.TYPED_SPECIALS
    backend, normalizer = tokenizer.backend_tokenizer, tokenizer.backend_tokenizer.normalizer
    if manifest.text.clean:
        add_cleaning(backend, typed_specials=fills_masks)
    cleans = has_cleaning(backend)
    try:
        tokenizer.save_pretrained(folder)
    finally:
        backend.normalizer = normalizer

    file = folder / "tokenizer_config.json"
    settings = json.loads(file.read_text(encoding="utf-8")) | {
        "model_max_length": manifest.text.max_length,
        "truncation_side": "left" if manifest.text.truncation == "tail" else "right",
        "split_special_tokens": not fills_masks,
    }
    if cleans:
        # A class such as BertTokenizer builds its own normaliser. The generic one takes tokenizer.json as it is.
        settings |= {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": tokenizer.model_input_names}
    write_json(file, settings)


def stock_differences(folder: Path, manifest: Manifest) -> list[str]:
    """What bertune does and the stock files cannot, each as the end of "Only bertune ..."."""
    text, task, differences = manifest.text, manifest.fitted_task, []
    if text.clean and not has_cleaning(Tokenizer.from_file(str(folder / TOKENIZER))):
        differences.append("turns HTML line breaks and runs of white space into single spaces")
    if task.PER_TOKEN or text.truncation == "windows":
        differences.append(f"reads the whole of a text of over {text.max_length} tokens, in windows")
    elif text.truncation == "head_tail":
        differences.append(f"keeps both the start and the end of a text of over {text.max_length} tokens")
    if task.USES_SPANS:
        differences.append("finds word boundaries without the tokenizer, so the predicted spans can differ")
    if offset := manifest.task_options.get("offset"):
        differences.append(f"adds {offset!r} to the model's output, whose fp32 is too imprecise to hold the sum")
    return differences
