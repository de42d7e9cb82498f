"""What the ranks of a run tell each other outside of DDP. With one rank, nothing is sent."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch.distributed as distributed
from lightning import Trainer

_group: Any = None  # on the host, so that no message waits for a GPU


@contextmanager
def connected(trainer: Trainer) -> Iterator[None]:
    """Join the other ranks. Every Trainer in the block uses this one connection."""
    global _group
    if trainer.world_size == 1:
        yield
        return
    trainer.strategy.setup_environment()
    try:
        _group = distributed.new_group(backend="gloo")
        yield
    finally:
        _group = None
        distributed.destroy_process_group()


def gather[T](value: T) -> list[T]:
    """Every rank's value, the leader's first. All ranks must call this at the same point."""
    if _group is None:
        return [value]
    values = [value] * distributed.get_world_size(_group)
    distributed.all_gather_object(values, value, _group)
    return values


def broadcast[T](value: T) -> T:
    return gather(value)[0]
