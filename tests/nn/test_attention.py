"""Each attention kernel against plain softmax attention, one sequence at a time."""

import pytest
import torch

from bertune.nn.kernels import attention
from bertune.nn.kernels.dropout import dropout, dropout_add
from toys import random_batch

gpu = pytest.mark.gpu
KERNELS = [
    pytest.param(lambda batch: attention.blocked(batch, 2), "cpu", torch.float32, id="blocked"),
    pytest.param(attention.padded, "cpu", torch.float32, id="padded"),
    pytest.param(attention.padded, "cuda", torch.float32, id="padded-gpu", marks=gpu),
    pytest.param(attention.flash, "cuda", torch.float16, id="flash", marks=gpu),
]
LENGTHS = [3, 64, 17, 1, 60, 33]


@pytest.mark.parametrize("p", [0.0, 0.25])
@pytest.mark.parametrize(("kernel", "device", "dtype"), KERNELS)
def test_outputs_and_gradients_with_the_kernels_own_dropout_mask(kernel, device, dtype, p):
    batch = random_batch(LENGTHS)[0].to(torch.device(device))
    torch.manual_seed(0)
    q, k, v = (torch.randn(sum(LENGTHS), 2, 64, device=device, dtype=dtype).requires_grad_() for _ in range(3))

    def attend(*inputs):
        torch.manual_seed(1)
        return kernel(batch)(*inputs, p)

    # With equal scores and one-hot values, the output shows which weights were kept.
    one_hot = torch.eye(64, device=device, dtype=dtype)[batch.positions, None].repeat(1, 2, 1)
    kept = attend((q * 0).detach().requires_grad_(), k, one_hot) > 0
    expected, masks = [], []
    for sq, sk, sv, mask in zip(*(x.split(LENGTHS) for x in (q, k, v, kept)), strict=True):
        masks.append(mask[..., : len(sk)])
        weights = (torch.einsum("qhd,khd->qhk", sq.float(), sk.float()) / 8).softmax(-1) * masks[-1] / (1 - p)
        expected.append(torch.einsum("qhk,khd->qhd", weights, sv.float()))
    expected, got = torch.cat(expected).to(dtype), attend(q, k, v)

    assert torch.cat([mask.flatten() for mask in masks]).float().mean().item() == pytest.approx(1 - p, abs=0.02)
    tolerance = {"atol": 1e-5, "rtol": 1e-4} if dtype == torch.float32 else {"atol": 1e-2, "rtol": 1e-2}
    torch.testing.assert_close(got, expected, **tolerance)
    upstream = torch.randn_like(got)
    torch.testing.assert_close(*(torch.autograd.grad(x, (q, k, v), upstream) for x in (got, expected)), **tolerance)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropout_has_the_stated_rate_and_keeps_the_mean(dtype):
    torch.manual_seed(0)
    ones = torch.ones(10_000, dtype=dtype)
    draws = torch.stack([dropout_add(ones, torch.zeros(10_000), 0.1) for _ in range(400)])
    assert (draws == 0).float().mean().item() == pytest.approx(0.1, abs=5e-4)  # 26/256 would be 0.1016
    assert draws.mean().item() == pytest.approx(1, abs=6e-4)
    neighbours = torch.stack([draws[:-1, :-1].flatten(), draws[:-1, 1:].flatten(), draws[1:, :-1].flatten()])
    torch.testing.assert_close(neighbours.corrcoef(), torch.eye(3), atol=3e-3, rtol=0)


def test_dropout_follows_torchs_seed():
    def draw(seed):
        torch.manual_seed(seed)
        return dropout(torch.ones(1000), 0.5)

    assert torch.equal(draw(1), draw(1))
    assert not torch.equal(draw(1), draw(2))
    assert set(draw(1).tolist()) == {0, 2}
