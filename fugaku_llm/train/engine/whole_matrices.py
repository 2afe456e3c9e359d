"""Brings each matrix together on one rank, for a rule that needs it whole, and back again.

ZeRO and the tensor ranks cut matrices anywhere. Any rank of the same pipeline stage may own one.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from fugaku_llm.kernels.plain import Kernels
from fugaku_llm.model.matrix import Matrix
from fugaku_llm.train.optimizers.rule import WholeMatrixRule

# A matrix stays where most of it is, unless that rank then has this much more than its share.
_MOST_LOAD = 1.05


class Holding(NamedTuple):
    """A rank's run of one tensor rank's flattened share of a matrix."""

    name: str
    rank: int
    share: int
    start: int
    length: int


def choose_owners(
    holdings: Mapping[str, list[Holding]], costs: Mapping[str, float], ranks: list[int]
) -> dict[str, int]:
    loads, owners = dict.fromkeys(ranks, 0.0), {}
    limit = _MOST_LOAD * sum(costs.values()) / len(ranks)
    order = sorted(holdings, key=lambda name: (-costs[name], name))
    for name in order:
        keeper = max(holdings[name], key=lambda each: (each.length, -loads[each.rank])).rank
        if not loads[keeper] or loads[keeper] + costs[name] <= limit:
            owners[name] = keeper
            loads[keeper] += costs[name]
    for name in order:
        if name not in owners:
            owners[name] = min(ranks, key=loads.__getitem__)
            loads[owners[name]] += costs[name]
    return owners


def _from_stage(own: list[Any], groups: Iterable[dist.ProcessGroup]) -> list[Any]:
    for group in groups:
        if group.size() > 1:
            lists: list[Any] = [None] * group.size()
            dist.all_gather_object(lists, own, group)
            own = list(chain(*lists))
    return own


class WholeMatrices:
    """Building one is a collective of the stage's ranks, and so is `transform`."""

    def __init__(
        self,
        rule: WholeMatrixRule,
        matrices: Mapping[str, Matrix],
        spans: Mapping[str, range],
        grid: Any,
    ) -> None:
        """`spans` are this rank's runs of those of the stage's `matrices` that it has a part of."""
        self._rule, self._matrices, self._rank = rule, matrices, dist.get_rank()
        self._tensor, share = grid.get_slice_parallel_world_size(), grid.get_slice_parallel_rank()
        own = [Holding(name, self._rank, share, s.start, len(s)) for name, s in spans.items()]
        groups = grid.get_slice_parallel_group(), grid.get_data_parallel_group()
        everyone = dict(_from_stage([(self._rank, own)], groups))
        holdings = defaultdict(list)
        for holding in sorted(chain(*everyone.values())):
            holdings[holding.name].append(holding)
        costs = {name: rule.cost(matrices[name]) for name in holdings}
        owners = choose_owners(holdings, costs, sorted(everyone))
        # Both ends of a link go by the order of names, so messages need no tags.
        self._owned = {name: each for name, each in holdings.items() if owners[name] == self._rank}
        self._lent = {name: owners[name] for name in sorted(spans) if name not in self._owned}

    def transform(self, kernels: Kernels, runs: Mapping[str, Tensor], like: Tensor) -> float:
        """Replace this rank's runs by their part of the results. Returns the seconds waited."""
        shares = {name: self._shares(name, runs, like) for name in self._owned}
        places = [
            (holding, shares[name][holding.share].view(-1)[holding.start :][: holding.length])
            for name, holdings in self._owned.items()
            for holding in holdings
        ]
        here = [(runs[each.name], place) for each, place in places if each.rank == self._rank]
        borrowed = [(place, each.rank) for each, place in places if each.rank != self._rank]
        lent = [(runs[name], owner) for name, owner in self._lent.items()]
        for run, place in here:
            place.copy_(run)
        waited = _exchange(sent=lent, received=borrowed)
        for name, parts in shares.items():
            self._transform(kernels, self._matrices[name], parts)
        for run, place in here:
            run.copy_(place)
        return waited + _exchange(sent=borrowed, received=lent)

    def _shares(self, name: str, runs: Mapping[str, Tensor], like: Tensor) -> list[Tensor]:
        matrix = self._matrices[name]
        if self._tensor == 1 and len(runs.get(name, ())) == matrix.rows * matrix.columns:
            return [runs[name].view(matrix.rows, matrix.columns)]
        axes = (matrix.share(rank, self._tensor) for rank in range(self._tensor))
        return [like.new_empty(len(rows), len(columns)) for rows, columns in axes]

    def _transform(self, kernels: Kernels, matrix: Matrix, shares: list[Tensor]) -> None:
        if len(shares) == 1 or matrix.split is None:
            for share in shares:
                self._rule.transform(kernels, matrix, share)
            return
        whole, sizes = torch.cat(shares, matrix.split), [s.shape[matrix.split] for s in shares]
        self._rule.transform(kernels, matrix, whole)
        for share, result in zip(shares, whole.split(sizes, matrix.split), strict=True):
            share.copy_(result)


def _exchange(sent: list[tuple[Tensor, int]], received: list[tuple[Tensor, int]]) -> float:
    started = time.perf_counter()
    sides: list[tuple[Callable[..., Any], Any]] = [(dist.irecv, received), (dist.isend, sent)]
    operations = [dist.P2POp(post, *message) for post, messages in sides for message in messages]
    for work in dist.batch_isend_irecv(operations) if operations else ():
        work.wait()
    return time.perf_counter() - started
