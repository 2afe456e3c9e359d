"""What a model family declares, and the arithmetic that follows from it. No torch is needed."""

from abc import abstractmethod
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from fugaku_llm.config.base import Record
from fugaku_llm.model.matrix import Matrices, Piece


class BlockCost(NamedTuple):
    """For the planner: one tensor rank's share of a block, in residual streams."""

    kept: float
    """For the backward pass."""
    kept_by_torch: float
    passing: float
    """What exists only while the block is being computed."""
    traffic: float
    """To and from memory, forward and backward."""
    calls: int
    waiting: float
    """For its weights' gradients, if those are postponed: the products' inputs and gradients."""
    summed: float = 4
    """Over the tensor ranks, forward and backward."""


class Architecture(Record):
    """A model's size. Each family is a subclass, which may add fields."""

    family: str
    """Transformers' `model_type`."""
    layers: int
    hidden: int
    heads: int
    context: int
    vocab_size: int

    title: ClassVar[str]

    @abstractmethod
    def input_matrices(self) -> Matrices:
        """Those before the blocks, `tokens` among them."""

    @abstractmethod
    def block_matrices(self) -> Matrices: ...

    @abstractmethod
    def output_matrices(self) -> Matrices:
        """Those after the blocks. The padded one is the head: `tokens` again, if it is tied."""

    @abstractmethod
    def block_cost(self, tensor: int) -> BlockCost: ...

    @abstractmethod
    def layer_classes(self) -> tuple[list[type], type, list[type]]:
        """The layers before the blocks, the block, and those after. Only this may import torch."""

    @abstractmethod
    def pieces(self, name: str) -> list[Piece]:
        """The foreign tensors that make up a matrix."""

    @classmethod
    @abstractmethod
    def from_config(cls, config: dict[str, Any], path: Path) -> Self:
        """From Transformers' config.json. What we cannot honour is a `UserError`."""

    @abstractmethod
    def to_config(self, dropout: float) -> dict[str, Any]: ...

    @abstractmethod
    def gguf_keys(self) -> dict[str, Any]:
        """By the names of GGUFWriter's `add_` methods, beyond depth and width."""

    def gguf_family(self) -> str:
        return self.family

    def gguf_pieces(self, name: str) -> list[Piece]:
        return self.pieces(name)

    def gguf_constants(self) -> dict[str, np.ndarray]:
        """Tensors that follow from the settings alone."""
        return {}

    def matrices(self) -> Matrices:
        block = self.block_matrices().items()
        blocks = {f"blocks.{n}.{name}": each for n in range(self.layers) for name, each in block}
        inputs = {
            name: each._replace(looked_up=True) for name, each in self.input_matrices().items()
        }
        return inputs | blocks | self.output_matrices()

    @property
    def head(self) -> str:
        return next(name for name, matrix in self.output_matrices().items() if matrix.padded)

    @property
    def tied(self) -> bool:
        return self.head in self.input_matrices()

    @property
    def parameters(self) -> int:
        """Without vocabulary padding, as in the exported model."""
        ends = self.input_matrices() | self.output_matrices()
        return self.layers * _size(self.block_matrices()) + _size(ends)

    @property
    def attention_flop_per_token(self) -> int:
        """Forward and backward, like all these. Causal attention counts as half."""
        return 6 * self.hidden * self.context

    @property
    def block_flop_per_token(self) -> int:
        return 6 * _size(self.block_matrices(), vectors=False) + self.attention_flop_per_token

    @property
    def head_flop_per_token(self) -> int:
        return 6 * _size(self.output_matrices(), vectors=False)

    @property
    def flop_per_token(self) -> int:
        return self.layers * self.block_flop_per_token + self.head_flop_per_token

    def blocks_per_stage(
        self, stages: int, recomputing: Container[int] = (), last: int = -1
    ) -> list[int]:
        """Share the blocks out so that the slowest pipeline stage is as fast as it can be.

        The `last` stage also computes the logits, and recomputation adds a second forward pass.
        """
        flop = self.block_flop_per_token
        block = [flop * (4 if stage in recomputing else 3) for stage in range(stages)]
        head, blocks = [0] * stages, [1] * stages
        head[last], blocks[last] = 3 * self.head_flop_per_token, 0
        for _ in range(self.layers - sum(blocks)):
            blocks[min(range(stages), key=lambda s: head[s] + (blocks[s] + 1) * block[s])] += 1
        return blocks

    def blocks_per_chunk(
        self, owners: Sequence[int], recomputing: Container[int] = ()
    ) -> list[int]:
        """Each stage's blocks, shared out among the chunks that it owns. Some may get none."""
        blocks, head = [0] * len(owners), [0.0] * len(owners)
        head[-1] = self.head_flop_per_token / self.block_flop_per_token
        totals = self.blocks_per_stage(max(owners) + 1, recomputing, owners[-1])
        for stage, total in enumerate(totals):
            chunks = [chunk for chunk, owner in enumerate(owners) if owner == stage]
            for _ in range(total):
                blocks[min(chunks, key=lambda chunk: head[chunk] + blocks[chunk])] += 1
        return blocks


def _size(matrices: Matrices, *, vectors: bool = True) -> int:
    return sum(each.rows * each.columns for each in matrices.values() if vectors or not each.vector)
