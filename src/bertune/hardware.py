"""What the machine can do, and how to get the most from it."""

import platform

import torch

from bertune.errors import counted

AUTOCAST_TYPES = {"32-true": None, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


def choose_precision(wanted: str, device_type: str) -> str:
    """Lightning's name for `wanted`. `auto` takes half precision only where it is native, and so faster."""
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
