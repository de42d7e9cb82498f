"""Whether a network's pass can be captured as a CUDA graph, and what such a graph depends on."""

from collections.abc import Sequence

from torch import nn

from bertune.core.buckets import MIN_SEQLEN
from bertune.nn.network import Network

KNOWN_PACKAGES = ("torch.", "transformers.", "bertune.")


def capture_obstacle(network: Network) -> str | None:
    """Why the network cannot be captured, or None if it can. A replay runs no Python, so unknown code is ruled out."""
    if not network.encoder.PACKED:
        return f"{network.model.config.model_type} has no packed encoder"
    if network.max_length and network.max_length < MIN_SEQLEN:
        return f"the model has fewer than {MIN_SEQLEN} positions"
    for part in (network.encoder, *network.modules()):
        if not type(part).__module__.startswith(KNOWN_PACKAGES):
            return f"{type(part).__name__} is a class of your own"
    return None


def has_hooks(modules: Sequence[nn.Module], parameters: Sequence[nn.Parameter]) -> bool:
    return any(
        module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks
        for module in modules
    ) or any(parameter._backward_hooks or parameter._post_accumulate_grad_hooks for parameter in parameters)


def captured_state(modules: Sequence[nn.Module], parameters: Sequence[nn.Parameter]) -> object:
    """What a graph has built in: dropout rates, where the weights are, and which of them are trained."""
    return (
        [module.training and module.p for module in modules if type(module) is nn.Dropout],
        [(parameter.data_ptr(), parameter.requires_grad) for parameter in parameters],
    )
