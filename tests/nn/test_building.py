"""Building a network from a checkpoint, and what can be learnt about it without building it."""

import copy
import pickle

import numpy as np
import pytest
import torch

from bertune.config.schema import HeadConfig, ModelConfig
from bertune.core.batch import Batch
from bertune.core.head_spec import HeadSpec
from bertune.core.sequences import Encoded
from bertune.errors import UserError
from bertune.nn.assembly import start_network
from bertune.nn.heads import BceHead, resolve_head
from bertune.nn.pretrained import load_pretrained, load_tokenizer, model_max_length
from bertune.nn.vocabulary import add_words, extend_tokenizer

pytestmark = pytest.mark.quick

CLASSIFICATION = HeadSpec("SequenceClassification", "softmax", 2)
HEAD_SPECS = [
    CLASSIFICATION,
    HeadSpec("SequenceClassification", "multilabel", 3),
    HeadSpec("SequenceClassification", "regression", 1),
    HeadSpec("MultipleChoice", "choice"),
    HeadSpec("TokenClassification", "tags", 3),
    HeadSpec("QuestionAnswering", "span"),
    HeadSpec("MaskedLM", "masked", options={"next_sentence": False}),
]


def network_for(folder, head_spec=CLASSIFICATION, head_class=None, target=None):
    pretrained = load_pretrained(str(folder), head_spec.stock_class)
    head = HeadConfig("softmax", "pooler", None, None, target)
    return start_network(pretrained, head_spec, ModelConfig(str(folder), 0), head, head_class)


@pytest.mark.parametrize("kind", ["bert", "roberta", "distilbert", "modernbert", "electra"])
def test_the_max_length_is_known_without_weights_or_random_numbers(model_folder, kind):
    expected, random_state = network_for(model_folder(kind)).max_length, torch.get_rng_state()
    assert model_max_length(str(model_folder(kind))) == expected
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.parametrize("head_spec", HEAD_SPECS, ids=lambda spec: spec.head)
@pytest.mark.parametrize("kind", ["bert", "modernbert"])
def test_a_pickled_or_copied_network_computes_on_its_own_weights(model_folder, kind, head_spec):
    network = network_for(model_folder(kind), head_spec).eval()
    output_tokens = np.array([1, 2]) if head_spec.head in ("tags", "span", "masked") else None
    batch = Batch.pack([Encoded(np.array([2, 7, 8, 3]), np.zeros(4, int), output_tokens=output_tokens)])
    expected = network(batch).detach()
    copies = [pickle.loads(pickle.dumps(network)), copy.deepcopy(network)]
    for parameter in network.parameters():
        parameter.detach().zero_()
    assert all(torch.equal(other(batch), expected) for other in copies)


def test_a_head_class_takes_the_place_of_the_configured_one(model_folder):
    assert type(network_for(model_folder(), head_class=BceHead, target="not.imported.Head").head) is BceHead
    assert resolve_head("bertune.nn.heads.BceHead") is BceHead
    with pytest.raises(UserError, match=r"Cannot build the head pathlib\.Path: it is not a subclass"):
        resolve_head("pathlib.Path")


def test_a_tokenizer_extended_alone_is_the_one_that_the_model_gets(model_folder, capsys):
    words, folder = ["goodfilm", "zebra", "good"], str(model_folder())
    model, with_model, _ = load_pretrained(folder, "SequenceClassification")
    add_words(model, with_model, words)
    capsys.readouterr()
    alone = load_tokenizer(folder, notes=False)
    assert extend_tokenizer(alone, words) == ["goodfilm", "zebra"]
    assert alone.backend_tokenizer.to_str() == with_model.backend_tokenizer.to_str()
    assert capsys.readouterr() == ("", "")
