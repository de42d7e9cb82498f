"""What a step must satisfy to be captured, shown without a GPU."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_map_only

from bertune.config.schema import TASKS
from bertune.core.batch import Batch
from bertune.core.buckets import pad_to_bucket
from bertune.core.sequences import Encoded
from bertune.nn.kernels import attention
from bertune.training.graphed_step import GraphedBackward
from mock_graphs import Recording
from task_toys import write_task
from toys import on


def batch_of(lengths):
    return Batch.pack([Encoded(np.arange(1, length + 1), np.zeros(length, int)) for length in lengths])


@given(st.lists(st.integers(1, 512) | st.integers(1, 8), min_size=1, max_size=64))
def test_padding_adds_sequences_that_cover_every_token_and_fit_the_model(lengths):
    batch = batch_of(lengths)
    padded = pad_to_bucket(batch)
    expected = batch_of(padded.lengths)
    assert padded.lengths[: len(lengths)].tolist() == lengths and padded.lengths.min() >= 1
    assert torch.equal(padded.ids[: sum(lengths)], batch.ids) and len(padded.ids) == padded.lengths.sum()
    assert torch.equal(padded.cu_seqlens, expected.cu_seqlens) and torch.equal(padded.positions, expected.positions)
    assert padded.lengths.max() <= min(padded.max_seqlen, max(*lengths, 64))
    assert len(padded.ids) <= 1.2 * sum(lengths) + 140


@pytest.mark.parametrize(("median", "spread", "longest", "size"), [(10, 0.8, 64, 32), (225, 0.6, 512, 16)])
def test_a_few_buckets_cover_a_run(median, spread, longest, size):
    lengths = np.random.default_rng(0).lognormal(np.log(median), spread, (300, size)).clip(3, longest).astype(int)
    batches = [pad_to_bucket(batch_of(row)) for row in lengths]
    assert len({(len(batch.ids), len(batch.lengths), batch.max_seqlen) for batch in batches}) <= 12


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("device", ["cuda:0", "cpu"])
def test_on_fake_tensors_a_bucket_runs_the_same_operators_and_reads_nothing(
    train, model_folder, tmp_path, monkeypatch, task, device
):
    """A fake tensor has no values, so reading one raises an error."""
    seen = []
    keep = on(train_batch_start=lambda _, module, batch, __: seen.append((module, pad_to_bucket(batch))))
    train(
        *write_task(task, tmp_path)[1],
        f"model.name={model_folder(width=128, dropout=0.1 * (device != 'cpu'))}",
        "data.batch_size=2",
        callbacks=[keep],
    )
    module, buckets = seen[0][0], {}
    for _, batch in seen:
        buckets.setdefault((batch.max_seqlen, *(x.shape for x in batch.tensors().values())), []).append(batch)
    batches = max(buckets.values(), key=len)[:3]
    assert len({tuple(batch.lengths) for batch in batches}) > 1

    monkeypatch.setattr("bertune.nn.encoders.bert.attention_for", lambda batch, *_: attention.flash(batch))
    backward = device == "cpu" or torch.cuda.is_available()  # even for fake tensors, autograd asks CUDA's driver
    if not backward:
        monkeypatch.setattr(torch.autograd, "grad", lambda _, weights, **__: [torch.empty_like(w) for w in weights])
    traces = []
    with FakeTensorMode(allow_non_fake_inputs=True):
        step = GraphedBackward(module.train().to(device), module._losses)
        for batch in batches[:1] + batches:  # the first call is the warm-up
            inputs = {name: torch.empty_like(x, device=device) for name, x in batch.tensors().items()}
            inputs["weights"] = torch.empty(len(batch.example_of_output), device=device)
            with Recording() as recording:
                step._static_backward(batch, list(module.parameters()), False, inputs)
            traces.append(tree_map_only(torch.Tensor, lambda x: (x.shape, x.device.type), recording.calls))
    assert any(f"flash_attention_{'backward' if backward else 'forward'}" in str(call[0]) for call in traces[1])
    assert all(trace == traces[1] for trace in traces[2:])
