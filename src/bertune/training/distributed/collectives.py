"""Exchanging Python objects between ranks. All ranks must call these at the same point."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch.distributed as distributed
from lightning import Trainer

_cpu_group: distributed.ProcessGroup | None = None  # None stands for torch's default group


@contextmanager
def process_group(trainer: Trainer) -> Iterator[None]:
    """Connect the ranks once, for every Trainer in the block. Objects then go by gloo, and never wait for a GPU."""
    global _cpu_group
    if trainer.world_size == 1:
        yield
        return
    trainer.strategy.setup_environment()
    try:
        group = distributed.new_group(backend="gloo")
        assert isinstance(group, distributed.ProcessGroup)
        _cpu_group = group
        yield
    finally:
        _cpu_group = None
        distributed.destroy_process_group()


def all_gather[T](trainer: Trainer, value: T) -> list[T]:
    """Every rank's value, in the order of the ranks."""
    values = [value] * trainer.world_size
    if trainer.world_size > 1:
        distributed.all_gather_object(values, value, _cpu_group)
    return values


def broadcast[T](trainer: Trainer, value: T) -> T:
    """The value of rank 0."""
    return all_gather(trainer, value)[0]
