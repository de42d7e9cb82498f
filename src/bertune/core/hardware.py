"""Choosing a precision and a thread count for the device, and describing it."""

import platform
import re

import torch

from bertune.core.cpus import usable_cpus
from bertune.errors import UserError, counted

AUTOCAST_TYPES = {"32-true": None, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}
# On these devices torch's attention refuses dropout where no gradient is needed, as in a frozen layer.
NO_FUSED_ATTENTION_DROPOUT = {"mps"}
GRAPH_DEVICES = {"cuda"}  # where kernels can be captured and replayed


def set_up(device: torch.device) -> None:
    """Refuse a GPU that this build of torch cannot run on, and keep torch's threads within a container's quota."""
    if device.type == "cuda":
        _check_supported(device)
    if (cpus := usable_cpus()) < torch.get_num_threads():
        torch.set_num_threads(cpus)


def _check_supported(device: torch.device) -> None:
    major, minor = torch.cuda.get_device_capability(device)
    built_for = [int(found[1]) for name in torch.cuda.get_arch_list() if (found := re.match(r"sm_(\d+)", name))]
    if built_for and 10 * major + minor < min(built_for):
        raise UserError(
            f"The {torch.cuda.get_device_name(device)} has compute capability {major}.{minor}, and this build of "
            f"PyTorch needs {min(built_for) / 10:.1f} or later. Install a build for an older CUDA, from "
            'pytorch.org/get-started, or set CUDA_VISIBLE_DEVICES="" to use the CPU.'
        )


def choose_precision(wanted: str, device_type: str) -> str:
    """Lightning's name for `wanted`. `auto` takes half precision only if the hardware supports it natively."""
    if wanted != "auto":
        return {"32": "32-true", "bf16": "bf16-mixed", "16": "16-mixed"}.get(wanted, wanted)
    if device_type == "cuda":
        return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    features = torch.cpu.get_capabilities()
    if device_type == "cpu" and (features.get("avx512_bf16") or features.get("amx_bf16")):
        return "bf16-mixed"
    return "32-true"


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "cpu":
        name = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
        return f"{name}, {counted(torch.get_num_threads(), 'thread')}"
    return device.type


def wait_for(device: torch.device) -> None:
    """Block until queued work is done, so that a clock reading includes it."""
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
