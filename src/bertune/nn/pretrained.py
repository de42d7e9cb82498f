"""Loading a model and its tokenizer from the Hub or from a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
import transformers
from transformers import (
    AutoConfig,
    AutoModel,
    AutoTokenizer,
    PretrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)
from transformers.models.auto.tokenization_auto import get_tokenizer_config

from bertune.core import terminal
from bertune.core.hub import gated_advice, is_gated
from bertune.errors import UserError, first_line
from bertune.nn.encoders.base import max_positions
from bertune.nn.vocabulary import check_usable, fit_embeddings, loses_case


class Pretrained(NamedTuple):
    model: PreTrainedModel
    tokenizer: PreTrainedTokenizerBase
    untrained: set[str]  # parameters that the files lack, which start at random


@contextmanager
def _loading(name: str) -> Iterator[None]:
    """Turns any failure to load the model into advice for the user."""
    try:
        yield
    except ImportError as error:
        raise UserError(f"{name} needs a package that is not installed: {first_line(error)}") from error
    except Exception as error:  # transformers, the Hub client and safetensors share no base class
        if Path(name).is_dir():
            raise UserError(f"{name} is damaged or is not a model folder: {first_line(error)}") from error
        if is_gated(error):
            raise UserError(gated_advice(name)) from error
        raise UserError(
            f"Cannot load the model {name}: there is no such folder, and the Hugging Face Hub did not provide "
            f"it ({first_line(error)}). Check the name and the connection, or name a local copy."
        ) from error


def load_config(name: str, revision: str | None = None) -> PretrainedConfig:
    with _loading(name):
        return AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)


def load_tokenizer(name: str, revision: str | None = None, notes: bool = True) -> PreTrainedTokenizerBase:
    """If the files do not say whether to lower-case, the vocabulary decides; transformers would always lower-case."""
    load = partial(AutoTokenizer.from_pretrained, name, revision=revision, trust_remote_code=False)
    with _loading(name):
        tokenizer = load()
    check_usable(tokenizer, name)
    if not loses_case(tokenizer):
        return tokenizer
    with _loading(name):
        if "do_lower_case" not in get_tokenizer_config(name, revision=revision):
            tokenizer = load(do_lower_case=False)
    if notes and loses_case(tokenizer):
        terminal.note(
            f"The tokenizer of {name} is set to lower-case texts, although its vocabulary has capitals. "
            "If the model is a cased one, set do_lower_case to false in its tokenizer_config.json."
        )
    elif notes:
        terminal.note(f"The vocabulary of {name} has capitals, so texts keep their case. Its files do not say.")
    return tokenizer


def model_max_length(name: str, revision: str | None = None) -> int | None:
    """The same as `Network.max_length`, without loading any weights or drawing random numbers."""
    config = load_config(name, revision)
    with _loading(name), torch.device("meta"), torch.random.fork_rng(devices=[]):
        return max_positions(AutoModel.from_config(config, trust_remote_code=False, attn_implementation=None))


def load_pretrained(
    name: str, stock_class: str, weights: bool = True, safetensors_only: bool = False, revision: str | None = None
) -> Pretrained:
    """The model in transformers' `AutoModelFor<stock_class>`; without `weights`, randomly initialised.

    Weights come in fp32 whatever their stored type: in half precision small updates would be rounded to nothing.
    """
    if revision and Path(name).exists():
        raise UserError(f"model.revision is for a model on the Hub, and {name} is a local folder.")
    config, tokenizer = load_config(name, revision), load_tokenizer(name, revision)
    if getattr(config, "pad_token_id", None) is None or tokenizer.padding_side != "right":
        raise UserError(f"{name} does not pad texts on the right. bertune fine-tunes encoders such as BERT.")
    if stock_class == "MaskedLM" and config.model_type == "bert":
        stock_class = "PreTraining"  # the same, but it keeps the pooler, which later fine-tuning starts from
    auto = getattr(transformers, f"AutoModelFor{stock_class}")
    if type(config) not in auto._model_mapping:
        raise UserError(f"{name} is a {config.model_type}, for which transformers has no {auto.__name__}.")
    if other_task := not "".join(config.architectures or ()).endswith(f"For{stock_class}"):
        config.problem_type, config.num_labels = None, 2  # the defaults, which question answering relies on
    # Ignore the folder's choice of attention, which can name a kernel to download and run.
    options = {"dtype": torch.float32, "trust_remote_code": False, "attn_implementation": None}
    with _loading(name):
        if not weights:
            model, untrained = auto.from_config(config, **options), set()
        else:
            model, report = auto.from_pretrained(
                name,
                revision=revision,
                config=config,
                output_loading_info=True,
                ignore_mismatched_sizes=other_task,
                use_safetensors=safetensors_only or None,
                **options,
            )
            untrained = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}

    lost = sorted(key for key in untrained if key.startswith(f"{model.base_model_prefix}.") and "pooler" not in key)
    if lost:
        raise UserError(f"{name} is damaged: it lacks {len(lost)} of the encoder's weights, such as {lost[0]}.")
    for key, parameter in model.named_parameters():
        if key in untrained and key.endswith(".bias"):  # Longformer's class leaves a bias uninitialised
            torch.nn.init.zeros_(parameter)
    fit_embeddings(model, tokenizer, name)
    return Pretrained(model, tokenizer, untrained)
