"""Small exchanges that keep every rank on the same path."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch.distributed as dist

T = TypeVar("T")


def from_rank_zero(compute: Callable[[], T]) -> T:
    """One rank touches the file system, and all get its answer."""
    box: list[Any] = [compute() if dist.get_rank() == 0 else None]
    dist.broadcast_object_list(box)
    return box[0]


def from_every_rank(value: T) -> list[T]:
    values: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def to_rank_zero(value: T) -> list[T]:
    """Every rank's on rank 0, and none elsewhere. Along a tree, so that no rank has many peers."""
    rank, size, values, distance = dist.get_rank(), dist.get_world_size(), [value], 1
    while distance < size and not rank & distance:
        if rank + distance < size:
            box: list[Any] = [None]
            dist.recv_object_list(box, rank + distance)
            values += box[0]
        distance *= 2
    if rank:
        dist.send_object_list([values], rank - distance)
    return [] if rank else values
