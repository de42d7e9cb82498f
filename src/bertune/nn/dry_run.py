"""A dry run on one small batch, to learn early whether an architecture works in a given precision."""

import copy

import numpy as np
import torch

from bertune.core.batch import Batch
from bertune.core.sequences import Encoded
from bertune.errors import first_line
from bertune.nn.network import Network


def forward_error(
    network: Network, autocast: torch.dtype | None, device: torch.device, batch: Batch | None = None
) -> str | None:
    """Why a forward pass fails, or None if it works. Without a `batch`, the encoder alone runs on arbitrary tokens."""
    if network.encoder.PACKED:  # these run in any precision
        return None
    # Use a copy that shares the weights. A pass can change a model: BigBird switches its attention on short texts.
    network = copy.deepcopy(network, {id(weight): weight for weight in network.parameters()})
    try:
        with torch.no_grad(), torch.autocast(device.type, autocast, enabled=autocast is not None):
            if batch is None:
                network.encoder.states(Batch.pack([Encoded(np.arange(16), np.zeros(16, int))]).to(device))
            else:
                network(batch.to(device))
    except Exception as error:  # each architecture fails in its own way
        return first_line(error)
    return None
