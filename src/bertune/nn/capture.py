"""Whether a network's pass can be captured as a CUDA graph, and what such a graph depends on."""

from dataclasses import dataclass, field

from torch import nn

from bertune.core.buckets import MIN_SEQLEN
from bertune.nn.network import Network

KNOWN_PACKAGES = ("torch.", "transformers.", "bertune.")


@dataclass
class Inspection:
    obstacle: str | None = None  # why the network cannot be captured
    state: list[object] = field(default_factory=list)  # if this changes, earlier graphs are stale
    parameters: list[nn.Parameter] = field(default_factory=list)


def inspect_network(network: Network, owner: nn.Module | None = None) -> Inspection:
    """A replay runs no Python, so hooks and unknown classes rule it out. `owner` is a module that calls the network.

    This runs before every replay, so it reads the modules' dicts and avoids the nested generators of `modules()`.
    """
    if not network.encoder.PACKED:
        return Inspection(f"{network.model.config.model_type} has no packed encoder")
    if (network.max_length or MIN_SEQLEN) < MIN_SEQLEN:
        return Inspection(f"the model has fewer than {MIN_SEQLEN} positions")
    modules: list[nn.Module] = [network]
    for module in modules:
        modules += filter(None, module._modules.values())
    for kind in {type(network.encoder), *map(type, modules)}:
        if not kind.__module__.startswith(KNOWN_PACKAGES):
            return Inspection(f"{kind.__name__} is a class of your own")

    modules += [] if owner is None else [owner]
    parameters = [parameter for module in modules for parameter in module._parameters.values() if parameter is not None]
    buffers = [buffer for module in modules for buffer in module._buffers.values() if buffer is not None]
    if any(
        module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks
        for module in modules
    ) or any(parameter._backward_hooks or parameter._post_accumulate_grad_hooks for parameter in parameters):
        return Inspection("the network has hooks")
    state: list[object] = [module.training and module.p if type(module) is nn.Dropout else module for module in modules]
    state += [(tensor.data_ptr(), tensor.requires_grad) for tensor in (*parameters, *buffers)]
    return Inspection(None, state, parameters)
