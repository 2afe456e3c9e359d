"""The layers that all families share, each holding one tensor-parallel rank's share.

A micro-batch travels through them as (values, targets, first sample). The last is the global index
of its first row, which is all that dropout needs to draw the same masks on any layout.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import count

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from fugaku_llm.kernels.dropout import Dropout
from fugaku_llm.kernels.plain import Kernels
from fugaku_llm.model.architecture import Architecture
from fugaku_llm.model.matrix import Matrices
from fugaku_llm.model.tensor_parallel import TensorGroup
from fugaku_llm.model.weights import Region, Share

MicroBatch = tuple[Tensor, Tensor, Tensor]
_recomputed = partial(checkpoint, use_reentrant=False, preserve_rng_state=False)


@dataclass(frozen=True)
class Blueprint:
    """What every layer is built from."""

    architecture: Architecture
    kernels: Kernels
    ranks: TensorGroup = field(default_factory=TensorGroup)
    dtype: torch.dtype = torch.float32
    dropout: float = 0.0
    seed: int = 0
    z_loss: float = 0.0
    boundaries: tuple[int, ...] = ()
    """Tokens that begin a document, which then sees no earlier one."""

    @cached_property
    def _matrices(self) -> Matrices:
        return self.architecture.matrices()

    @cached_property
    def parameter(self) -> Callable[[str], nn.Parameter]:
        """Zeros in the shape of this rank's share. Layers that ask for one name are tied."""
        return cache(self._new_parameter)

    def _new_parameter(self, name: str) -> nn.Parameter:
        matrix = self._matrices[name]
        axes = matrix.share(self.ranks.rank, self.ranks.size)
        shape = [len(axis) for axis in axes[: 1 if matrix.vector else 2]]
        parameter = nn.Parameter(torch.zeros(shape, dtype=self.dtype))
        # DeepSpeed reads the second mark: without it the gradient norm is silently too low.
        share = Share(Region(name, *axes), matrix)
        vars(parameter).update(share=share, tensor_model_parallel=matrix.split is not None)
        return parameter


def share_of(parameter: Tensor) -> Share:
    return vars(parameter)["share"]


class Layer(nn.Module):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.blueprint, self.kernels, self.ranks = blueprint, blueprint.kernels, blueprint.ranks

    def dropout(self, site: int, first_sample: Tensor, first_head: int = 0) -> Dropout | None:
        rate, seed = self.blueprint.dropout, self.blueprint.seed
        if not self.training or rate == 0:
            return None
        return Dropout(rate, seed, site, int(first_sample), first_head)


class Table(Layer):
    """This rank's rows of a matrix over the vocabulary."""

    def __init__(self, blueprint: Blueprint, name: str) -> None:
        super().__init__(blueprint)
        self.weight = blueprint.parameter(name)
        self.rows = share_of(self.weight).region.rows


class Embedding(Table):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint, "tokens")

    def forward(self, batch: MicroBatch) -> MicroBatch:
        tokens, targets, first_sample = batch
        if self.ranks.size == 1:
            return self.kernels.embedding(tokens, self.weight), targets, first_sample
        ours = (tokens >= self.rows.start) & (tokens < self.rows.stop)
        found = self.kernels.embedding((tokens - self.rows.start) * ours, self.weight, ours)
        return self.ranks.leave(found), targets, first_sample


class Loss(Table):
    """The head, and the mean cross-entropy of its logits."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint, blueprint.architecture.head)

    def forward(self, batch: MicroBatch) -> Tensor:
        x, targets, _ = batch
        return self.kernels.linear_cross_entropy(
            self.ranks.enter(x),
            self.weight,
            targets,
            vocab_start=self.rows.start,
            vocab_size=self.blueprint.architecture.vocab_size,
            group=self.ranks.group,
            z_loss=self.blueprint.z_loss,
        )


class Block(Layer):
    """Its parameters sit directly on it, so that ZeRO 3 gathers a whole block at a time."""

    def __init__(self, blueprint: Blueprint, index: int, recompute: bool) -> None:
        super().__init__(blueprint)
        self.index, self.recompute = index, recompute
        self.heads = blueprint.architecture.heads // self.ranks.size
        for name in blueprint.architecture.block_matrices():
            self.register_parameter(name, blueprint.parameter(f"blocks.{index}.{name}"))

    def transform(self, x: Tensor, first_sample: Tensor, starts: Tensor | None) -> Tensor:
        raise NotImplementedError

    def forward(self, batch: MicroBatch) -> MicroBatch:
        x, targets, first_sample = batch
        transform = self.transform
        if self.recompute and self.training:
            transform = partial(_recomputed, transform)
        boundaries = self.blueprint.boundaries
        starts = document_starts(targets, boundaries) if boundaries else None
        return transform(x, first_sample, starts), targets, first_sample


def document_starts(targets: Tensor, boundaries: tuple[int, ...]) -> Tensor:
    """Where each input's document begins. Later stages have only the targets to tell from."""
    opened = nn.functional.pad(torch.isin(targets[:, :-1], targets.new_tensor(boundaries)), (1, 0))
    return (opened * torch.arange(targets.shape[1], device=targets.device)).cummax(1).values


def chunk_layers(
    blueprint: Blueprint, blocks: Sequence[int], recomputes: Sequence[bool]
) -> list[list[partial[Layer]]]:
    """How to build the layers of each chunk of the model, given its number of blocks."""
    (first, block, last), index = blueprint.architecture.layer_classes(), count()
    layers = [
        [partial(block, blueprint, next(index), recompute) for _ in range(size)]
        for size, recompute in zip(blocks, recomputes, strict=True)
    ]
    layers[0][:0] = (partial(layer, blueprint) for layer in first)
    layers[-1] += (partial(layer, blueprint) for layer in last)
    return layers


def whole_model(blueprint: Blueprint, recomputing: tuple[int, ...] = ()) -> nn.Module:
    """All the layers in one module, for running without a pipeline. It returns the mean loss."""
    (layers,) = chunk_layers(blueprint, [blueprint.architecture.layers], [0 in recomputing])
    return nn.Sequential(*(build() for build in layers))
