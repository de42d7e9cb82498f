"""Apple GPUs, older NVIDIA cards, Windows, containers and Python 3.15, each against a stand-in."""

import builtins
import io
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import bertune
from bertune.core import hardware, storage, terminal
from bertune.core.cpus import usable_cpus
from bertune.inference import runtime
from bertune.nn.kernels import attention
from toys import random_batch


@pytest.fixture
def apple_gpu(monkeypatch):
    """Makes the CPU take an Apple GPU's path, and refuse what torch's attention refuses there."""
    fused = F.scaled_dot_product_attention

    def refusing(q, k, v, attn_mask=None, dropout_p=0.0, **options):
        if dropout_p and not (torch.is_grad_enabled() and q.requires_grad):
            raise NotImplementedError("scaled_dot_product_attention for MPS does not support dropout.")
        return fused(q, k, v, attn_mask, dropout_p, **options)

    monkeypatch.setattr(F, "scaled_dot_product_attention", refusing)
    monkeypatch.setattr(attention, "blocked", lambda batch, _: attention.padded(batch))
    monkeypatch.setattr("bertune.training.setup.forward_error", lambda *_: None)  # the dry run is never on the GPU
    hardware.NO_FUSED_ATTENTION_DROPOUT.add("cpu")
    yield
    hardware.NO_FUSED_ATTENTION_DROPOUT.remove("cpu")


@pytest.mark.parametrize("kind", ["bert", "electra"])  # the packed encoder, and a stock forward pass
def test_frozen_layers_train_on_an_apple_gpu(apple_gpu, train, model_folder, kind):
    run = train(f"model.name={model_folder(kind)}", "model.freeze=1", "trainer.max_steps=2")
    assert run.result["status"] == "finished"


def test_attention_on_an_apple_gpu_is_torchs_own_but_for_the_dropped_weights(apple_gpu):
    torch.manual_seed(0)
    attend, (q, k, v) = attention.padded(random_batch([3, 9, 1])[0]), torch.randn(3, 13, 2, 8)
    torch.testing.assert_close(attend(q, k, v, 1e-9), attend(q, k, v, 0.0))
    assert not torch.allclose(attend(q, k, v, 0.5), attend(q, k, v, 0.0))


def test_a_card_older_than_torchs_kernels_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "sm_120", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla V100")
    for capability in ((7, 5), (8, 9), (13, 0)):
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _, capability=capability: capability)
        hardware.set_up(torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 0))
    with pytest.raises(bertune.UserError, match=r"V100 has compute capability 7\.0.*needs 7\.5 or later"):
        hardware.set_up(torch.device("cuda"))


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize(("max_loss", "status"), [(100, 0), (-1, 1)])
def test_export_moves_and_deletes_no_file_that_is_open_as_windows_demands(cli, trained, monkeypatch, max_loss, status):
    def held(folder):
        links = [str(link.resolve()) for link in Path("/proc/self/fd").iterdir()]
        return str(folder) in Path("/proc/self/maps").read_text() + "".join(links)

    def spying(act):
        def spy(path, *arguments, **options):
            if Path(path).is_dir():
                in_use.append(held(Path(path).resolve()))
            return act(path, *arguments, **options)

        return spy

    in_use = []
    monkeypatch.setattr(Path, "replace", spying(Path.replace))
    monkeypatch.setattr(storage.shutil, "rmtree", spying(storage.shutil.rmtree))
    assert cli("export", trained.path, "--output", "onnx", "--max-loss", max_loss)[0] == status
    assert in_use and not any(in_use)


@pytest.mark.quick
def test_labels_print_under_a_legacy_code_page(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(printed := io.BytesIO(), "cp1252", write_through=True))
    terminal.say("肯定", "déjà")
    terminal.table([["class"], ["否定"]])
    assert printed.getvalue().decode("cp1252").split() == [r"\u80af\u5b9a", "déjà", "class", r"\u5426\u5b9a"]


@pytest.mark.skipif(sys.platform != "linux" or os.cpu_count() < 2, reason="it needs cgroups and two CPUs")
def test_threads_stay_within_a_containers_quota(monkeypatch):
    quota, real_open, real_exists, threads = "/sys/fs/cgroup/cpu.max", open, os.path.exists, torch.get_num_threads()
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os.path, "exists", lambda path: path == quota or real_exists(path))
    monkeypatch.setattr(
        builtins,
        "open",
        lambda path, *a, **k: io.StringIO("50000 100000") if path == quota else real_open(path, *a, **k),
    )
    try:
        torch.set_num_threads(2)
        hardware.set_up(torch.device("cpu"))
        assert (usable_cpus(), torch.get_num_threads()) == (1, 1)
    finally:
        torch.set_num_threads(threads)


def test_export_says_that_python_3_15_lacks_onnxruntime(monkeypatch):
    monkeypatch.setattr(runtime, "find_spec", lambda _: None)
    with monkeypatch.context() as newer, pytest.raises(bertune.UserError, match=r"need onnxruntime.*Use Python 3\.14"):
        newer.setattr(sys, "version_info", (3, 15, 1))
        runtime.import_runtime()


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_the_gpu_command_writes_no_record_without_a_gpu(tmp_path):
    command = [sys.executable, Path(__file__).parents[2] / "scripts" / "gpu.py", "--output", tmp_path / "gpu.json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "finds no CUDA GPU" in done.stderr, list(tmp_path.iterdir())) == (1, True, [])
