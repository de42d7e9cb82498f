"""The packed encoder against stock transformers."""

import copy

import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given
from hypothesis import strategies as st
from transformers import AutoModelForSequenceClassification

from bertune.core.sequences import Encoded
from bertune.nn.encoders import encoder_for
from bertune.nn.encoders.linear import project_together
from bertune.nn.heads import LinearHead
from bertune.nn.pooled import PooledNetwork
from toys import classifier_for, random_batch

PACKED = ["bert", "roberta", "xlm-roberta", "distilbert", "modernbert"]
STOCK = ["electra"]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def stock_and_ours(folder, device):
    """A stock classifier, and ours with the same weights."""
    stock = AutoModelForSequenceClassification.from_pretrained(folder, num_labels=3, attn_implementation="eager")
    ours = PooledNetwork(copy.deepcopy(stock), lambda output: LinearHead(output.in_features, 3))
    ours.head.linear.load_state_dict(stock.get_submodule(ours.output_name).state_dict())
    return stock.eval().to(device), ours.eval().to(device)


def run_both(stock, ours, lengths, device, half=None):
    """Logits and every gradient, by name, from each side."""
    batch, padded = random_batch(lengths)
    if stock.config.model_type in ("distilbert", "modernbert"):
        del padded["token_type_ids"]
    with torch.autocast(device, half, enabled=half is not None):
        logits = ours(batch.to(torch.device(device)))
    expected = stock(**{name: x.to(device) for name, x in padded.items()}).logits
    for model, outputs in ((ours, logits), (stock, expected)):
        model.zero_grad()
        F.cross_entropy(outputs, torch.arange(len(lengths), device=device) % 3).backward()
    got = {name: p.grad for name, p in ours.model.named_parameters()}
    got |= {f"{ours.output_name}.{name}": p.grad for name, p in ours.head.linear.named_parameters()}
    return got | {"logits": logits}, {name: p.grad for name, p in stock.named_parameters()} | {"logits": expected}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", PACKED + STOCK)
def test_outputs_and_gradients_match_stock(model_folder, kind, device):
    stock, ours = stock_and_ours(model_folder(kind), device)
    assert (kind in PACKED) == ours.encoder.PACKED

    @given(st.lists(st.integers(1, 190), min_size=1, max_size=7))
    @example([190, 3, 189, 64, 8, 188, 1])
    def check(lengths):
        torch.testing.assert_close(*run_both(stock, ours, lengths, device), atol=1e-5, rtol=1e-4)

    check()


@pytest.mark.parametrize("device", DEVICES)
def test_modernbert_matches_stock_with_mean_pooling_biases_and_long_texts(model_folder, device):
    options = {"classifier_pooling": "mean", "attention_bias": True, "mlp_bias": True, "norm_bias": True}
    stock, ours = stock_and_ours(model_folder("modernbert", **options), device)
    for lengths in ([700, 3, 41], [9, 2], [10]):  # a window reaches 8 tokens to each side
        torch.testing.assert_close(*run_both(stock, ours, lengths, device), atol=1e-5, rtol=1e-4)


def test_modernbert_keeps_memory_in_proportion_to_the_length(model_folder):
    def kept_for_backward(length):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()), lambda _: None):
            network(random_batch([length])[0])
        return sum(sizes)

    network = classifier_for(model_folder("modernbert"))
    assert kept_for_backward(4096) < 4.1 * kept_for_backward(1024)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["bert", "modernbert"])
def test_bf16_gradients_stay_close_to_stock_fp32(model_folder, device, kind):
    stock, ours = stock_and_ours(model_folder(kind, width=128), device)
    got, expected = run_both(stock, ours, [150, 3, 17, 64, 9], device, torch.bfloat16)
    got, expected = (torch.cat([side[name].flatten() for name in expected]) for side in (got, expected))
    assert 0 < (got - expected).norm() < 0.05 * expected.norm()


@pytest.mark.parametrize("kind", PACKED)
@pytest.mark.quick
def test_every_token_state_matches_stock(model_folder, kind):
    model = AutoModelForSequenceClassification.from_pretrained(model_folder(kind)).eval()
    batch, padded = random_batch([5, 40, 1, 17])
    expected = model.base_model(**padded).last_hidden_state[padded["attention_mask"].bool()]
    states = encoder_for(model).states(batch)
    torch.testing.assert_close(states, expected, atol=1e-5, rtol=1e-4)


def test_a_wrapped_projection_is_not_silently_bypassed_in_the_cls_layer(model_folder):
    class Doubled(torch.nn.Module):
        def __init__(self, linear):
            super().__init__()
            self.weight, self.bias = linear.weight, linear.bias

        def forward(self, x):
            return 2 * F.linear(x, self.weight, self.bias)

    network = classifier_for(model_folder())
    attention = network.model.bert.encoder.layer[-1].attention.self
    attention.value = Doubled(attention.value)
    with pytest.raises(TypeError, match="weights of a Doubled"):
        network(random_batch([5, 3])[0])


@pytest.mark.quick
def test_linear_layers_see_no_padding_and_the_last_sees_only_cls(model_folder):
    classifier, rows = classifier_for(model_folder()), {}
    for name, module in classifier.model.bert.encoder.layer.named_modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_hook(lambda _, inputs, out, name=name: rows.update({name: len(out)}))
    classifier(random_batch([30, 2, 9])[0])
    assert [count for name, count in rows.items() if name.startswith("0.")] == [41] * 6
    assert [count for name, count in rows.items() if name.startswith("1.")] == [3] * 4


@pytest.mark.parametrize("kind", ["bert", "distilbert"])
def test_dropout_spreads_the_outputs_as_stock_dropout_does(model_folder, kind):
    stock, ours = stock_and_ours(model_folder(kind, dropout=0.3), "cpu")
    batch, padded = random_batch([12])
    torch.manual_seed(0)
    with torch.no_grad():
        expected = stock.train().base_model(**{name: x.expand(2000, -1) for name, x in padded.items()})[0][:, 0]
        many = batch.pack([Encoded(batch.ids.numpy(), batch.segments.numpy())] * 2000)
        got = ours.train().encoder.states(many, cls_only=True)
    assert got.std(0).mean().item() == pytest.approx(expected.std(0).mean().item(), rel=0.02)
    torch.testing.assert_close(got.mean(0), expected.mean(0), atol=0.1, rtol=0)


@pytest.mark.parametrize("kind", PACKED + STOCK)
@pytest.mark.quick
def test_freezing_goes_from_the_bottom(model_folder, kind):
    def trained(freeze):
        model = classifier_for(model_folder(kind), freeze=freeze).model.base_model
        return [name for name, p in model.named_parameters() if p.requires_grad]

    assert not [name for name in trained(1) if "embeddings" in name or ".0." in f".{name}"]
    assert [name for name in trained(1) if ".1." in name] == [name for name in trained(0) if ".1." in name] != []
    assert trained(0.5) == trained(1)
    assert trained("all") == []


@pytest.mark.parametrize("kind", PACKED + STOCK)
@pytest.mark.quick
@torch.inference_mode()
def test_prepacked_weights_give_the_same_states_and_leave_the_network_as_it_was(model_folder, kind):
    with torch.inference_mode(False):
        network, batch = classifier_for(model_folder(kind)).eval(), random_batch([150, 3, 17])[0]
    expected, prepacked = network.encoder.states(batch), network.prepacked()
    with torch.autocast("cpu", torch.bfloat16):
        assert (prepacked.encoder.states(batch) - expected).norm() < 0.02 * expected.norm()
    assert torch.equal(network.encoder.states(batch), expected)


@pytest.mark.parametrize("hooked", [False, True])
def test_layers_projected_together_give_their_own_outputs(hooked):
    torch.manual_seed(0)
    x, linears = torch.randn(5, 8), [torch.nn.Linear(8, width) for width in (4, 6, 4)]
    if hooked:
        linears[1].register_forward_hook(lambda _, __, output: output * 2)
    torch.testing.assert_close(list(project_together(x, linears)), [linear(x) for linear in linears])
