"""What the trainer and the checkpoints see of an optimizer, whoever holds its buffers."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fugaku_llm.config.train import TrainSettings
from fugaku_llm.kernels.plain import Kernels
from fugaku_llm.model.layers import share_of
from fugaku_llm.model.weights import Region
from fugaku_llm.train import optimizers
from fugaku_llm.train.engine.whole_matrices import WholeMatrices
from fugaku_llm.train.optimizers.rule import Update, UpdateRule, WholeMatrixRule


class Fragment(NamedTuple):
    """The run of a flattened parameter that this rank updates."""

    start: int
    values: dict[str, Tensor]
    """Views of the fp32 `weight`, and then of its rule's state."""


class Tile(NamedTuple):
    region: Region
    values: Tensor
    """A view: writing to it changes the optimizer's state."""
    replica: bool


def rule_groups(model: nn.Module, train: TrainSettings) -> list[dict[str, Any]]:
    """Those that decay come first. Another order would divide them otherwise among the ranks."""
    groups = defaultdict(list)
    for parameter in model.parameters():
        matrix = share_of(parameter).matrix
        groups[not matrix.decays, optimizers.rule_for(matrix, train)].append(parameter)
    return [{"params": groups[key], "rule": key[1]} for key in sorted(groups, key=lambda k: k[0])]


class Optimizer(torch.optim.Optimizer, ABC):
    """DeepSpeed calls `step`. The engine sets `lr` before it, and counts `updates` after."""

    def __init__(self, model: nn.Module, train: TrainSettings, kernels: Kernels, grid: Any) -> None:
        super().__init__(rule_groups(model, train), {"lr": 0.0})
        self._parameters, self._kernels, self._grid = list(model.parameters()), kernels, grid
        state = (kind for group in self.param_groups for kind in group["rule"].state)
        self.kinds = ("weight", *dict.fromkeys(state))
        self.lr, self.updates = 0.0, 0
        self.exchange_seconds = 0.0
        """Spent so far on moving matrices to their owners and back."""
        self._whole: dict[int, WholeMatrices] = {}
        self._matrices = {share_of(p).region.name: share_of(p).matrix for p in self._parameters}

    def _apply(
        self, rule: UpdateRule, update: Update, buffer: Tensor, grads: Mapping[Any, Tensor]
    ) -> None:
        """Update the fragments of these parameters, which are all that `buffer` holds."""
        fragments = {parameter: self.fragment_of(parameter) for parameter in grads}
        values = {p: list(each.values.values()) for p, each in fragments.items() if each}
        if isinstance(rule, WholeMatrixRule):
            runs, spans = {}, {}
            for parameter, grad in grads.items():
                region, fragment = share_of(parameter).region, fragments[parameter]
                assert fragment
                rule.prepare(update, grad, *values[parameter][1:])
                # ZeRO 3 pads each parameter.
                left = len(region.rows) * len(region.columns) - fragment.start
                if len(run := grad[: max(0, left)]):
                    runs[region.name] = run
                    spans[region.name] = range(fragment.start, fragment.start + len(run))
            if id(buffer) not in self._whole:
                self._whole[id(buffer)] = WholeMatrices(rule, self._matrices, spans, self._grid)
            self.exchange_seconds += self._whole[id(buffer)].transform(self._kernels, runs, buffer)
        for parameter, (weight, *state) in values.items():
            rule.apply(update, weight, grads[parameter], *state)

    @abstractmethod
    def begin_step(self) -> float:
        """Returns the loss scale."""

    @abstractmethod
    def grad_norm(self) -> float | None:
        """Of the last step, before clipping. None if it was not finite, and the step skipped."""

    @abstractmethod
    def fragment_of(self, parameter: nn.Parameter) -> Fragment | None: ...

    @abstractmethod
    def publish_weights(self) -> None:
        """After writing to the weights' tiles: pass them to the model on every rank."""

    def gradient_is_complete(self, parameter: Tensor) -> None:
        """The step's last micro-batch has added to it. Only a tied one may get more."""

    def reduced_lengths(self) -> list[int]:
        """Of the buffers that it sums over the copies, unless DeepSpeed's buckets do that."""
        return []

    def is_replica(self, parameter: Any) -> bool:
        """Whether another tensor rank or pipeline stage holds the original."""
        original = parameter.tensor_model_parallel or self._grid.get_slice_parallel_rank() == 0
        return not original or getattr(parameter, "ds_pipe_replicated", False)

    def tiles(self, kind: str) -> Iterator[Tile]:
        for parameter in self._parameters:
            if (fragment := self.fragment_of(parameter)) and kind in fragment.values:
                for tile in share_of(parameter).tiles(fragment.start, fragment.values[kind]):
                    yield Tile(*tile, self.is_replica(parameter))

    def counters(self) -> dict[str, Any]:
        return {"updates": self.updates, "loss_scaler": {}}

    def restore_counters(self, counters: dict[str, Any]) -> None:
        self.updates = counters["updates"]
