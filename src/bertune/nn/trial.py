"""Trying a network on one small batch, to learn early whether its architecture can run at all."""

import copy

import numpy as np
import torch

from bertune.core.batch import Batch
from bertune.core.sequences import Encoded
from bertune.errors import first_line
from bertune.nn.families import family_of
from bertune.nn.network import Network


def forward_error(
    network: Network, autocast: torch.dtype | None, device: torch.device, batch: Batch | None = None
) -> str | None:
    """Why a forward pass fails, or None if it works. Without a `batch`, the encoder alone runs on arbitrary tokens."""
    if family_of(network.model.config):  # these run on our own encoder
        return None
    # A copy on the same weights, since a pass can change a model: BigBird switches its attention on short texts.
    trial = copy.deepcopy(network, {id(weight): weight for weight in network.parameters()})
    try:
        with torch.no_grad(), torch.autocast(device.type, autocast, enabled=autocast is not None):
            if batch is None:
                trial.states(Batch.pack([Encoded(np.arange(16), np.zeros(16, int))]).moved(device))
            else:
                trial(batch.moved(device))
    except Exception as error:  # each architecture fails in its own way
        return first_line(error)
    return None
