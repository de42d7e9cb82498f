"""What bertune uses of other libraries beyond their public interfaces. A failure here means that an upgrade changed it.

These run without a GPU or bf16, where the tests of the code that uses them would skip or take another path.
"""

import argparse
import sys
from dataclasses import replace

import hydra
import pytest
import torch
import transformers
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from torch._subclasses import FakeTensorMode

from bertune.config.hydra_state import own_hydra
from bertune.nn.capture import inspect_network
from bertune.nn.kernels import attention
from toys import classifier_for, on, random_batch


def arguments(operator):
    return [argument.name for argument in operator._schema.arguments]


def test_flash_attention_takes_packed_sequences_and_dropout():
    assert arguments(torch.ops.aten._flash_attention_forward.default)[:10] == [
        *("query", "key", "value", "cum_seq_q", "cum_seq_k", "max_q", "max_k"),
        *("dropout_p", "is_causal", "return_debug_mask"),
    ]
    batch = random_batch([3, 5])[0]
    with FakeTensorMode():
        q = torch.empty(8, 2, 64, dtype=torch.float16)
        bounds = torch.empty(3, dtype=torch.int32)
        assert attention.flash(replace(batch, cu_seqlens=bounds))(q, q, q, 0.1).shape == q.shape


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
def test_onednn_multiplies_by_a_prepacked_weight_and_fuses_gelu():
    torch.manual_seed(0)
    x, linear = torch.randn(5, 16), torch.nn.Linear(16, 8).requires_grad_(False)
    weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight, 1024)
    fused = torch.ops.mkldnn._linear_pointwise(x, weight, linear.bias, "gelu", [], "none")
    torch.testing.assert_close(fused, torch.nn.functional.gelu(linear(x)))
    assert torch.ops.mkldnn._is_mkldnn_bf16_supported() in (True, False)


def test_the_backward_operators_of_softmax_and_relu():
    torch.manual_seed(0)
    x, upstream = torch.randn(3, 7, requires_grad=True), torch.randn(3, 7)
    ours = torch.ops.aten._softmax_backward_data(upstream, x.softmax(-1), -1, x.dtype)
    torch.testing.assert_close(ours, torch.autograd.grad(x.softmax(-1), x, upstream)[0])
    torch.testing.assert_close(torch.ops.aten.threshold_backward(upstream, x, 0), upstream * (x > 0))


def test_fused_adamw_divides_gradients_by_its_grad_scale():
    weight = torch.nn.Parameter(torch.ones(4))
    weight.grad, optimizer = torch.full((4,), 8.0), torch.optim.AdamW([weight], betas=(0.0, 0.0), fused=True)
    optimizer.grad_scale = torch.tensor(4.0)
    optimizer.step()
    assert optimizer.state[weight]["exp_avg"].tolist() == [2.0] * 4


def test_hooks_of_every_kind_are_found(model_folder):
    network = classifier_for(model_folder())
    layer = network.head.linear
    kinds = ["forward_hook", "forward_pre_hook", "full_backward_hook", "full_backward_pre_hook"]
    for kind in [*kinds, "hook", "post_accumulate_grad_hook"]:
        handle = getattr(layer if kind in kinds else layer.weight, f"register_{kind}")(print)
        assert inspect_network(network).obstacle == "the network has hooks"
        handle.remove()
        assert inspect_network(network).obstacle is None


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="this torch has no CUDA")
def test_cublas_workspaces_can_be_cleared():
    assert torch._C._cuda_clearCublasWorkspaces() is None


def test_lightning_checkpoints_hold_the_loop_counters_that_resuming_rewinds(train, tmp_path):
    def save(trainer, *_):
        if trainer.global_step == 3:
            saved.append(trainer.fit_loop.state_dict())

    saved = []
    train("trainer.max_steps=4", callbacks=[on(train_batch_start=save)])
    counters = {"ready": 4, "started": 3, "processed": 3, "completed": 3}
    assert saved[0]["epoch_loop.batch_progress"] == {"total": counters, "current": counters, "is_last_batch": False}
    assert saved[0]["epoch_loop.val_loop.batch_progress"].keys() == {"total", "current", "is_last_batch"}


def test_an_auto_class_lists_the_configs_that_it_can_build():
    assert transformers.BertConfig in transformers.AutoModelForMultipleChoice._model_mapping
    assert transformers.ViTConfig not in transformers.AutoModelForMultipleChoice._model_mapping


def test_hydras_search_path_has_our_folder_before_the_schemas(tmp_path):
    with own_hydra():
        paths = {entry.provider: entry.path for entry in create_config_search_path(str(tmp_path)).get_path()}
    providers = list(paths)
    assert (providers[0], providers[-1], paths["main"]) == ("hydra", "schema", str(tmp_path))


def test_hydra_composes_from_the_search_path_that_it_was_created_with(tmp_path):
    (tmp_path / "mine.yaml").write_text("seed: 1\n")
    with own_hydra():
        Hydra.create_main_hydra2("job", create_config_search_path(str(tmp_path)))
        assert hydra.compose("mine") == {"seed": 1}


@pytest.mark.skipif(sys.version_info[:2] != (3, 14), reason="only Python 3.14 rejects Hydra's help text")
def test_argparse_checks_help_texts_in_the_method_that_training_turns_off(monkeypatch):
    monkeypatch.setattr(argparse.ArgumentParser, "_check_help", lambda *_: None)
    assert argparse.ArgumentParser().add_argument("--flag", help=object()).dest == "flag"
