"""The terms in which a family declares its parameters."""

from typing import Literal, NamedTuple

import numpy as np


def padded(vocab_size: int, tensor: int) -> int:
    """Megatron pads each rank's share of the vocabulary to 128, which suits every GEMM tile."""
    return vocab_size + -vocab_size % (128 * tensor)


class Matrix(NamedTuple):
    """One parameter of the whole model, as [out, in]. A vector is a matrix of one column."""

    rows: int
    columns: int = 1
    split: int | None = None
    """The axis that tensor parallelism divides, if any."""
    init: Literal["normal", "residual", "ones", "zeros"] = "normal"
    """`residual` is a normal that shrinks with depth, for what adds to the residual stream."""
    vector: bool = False
    padded: bool = False
    """Its rows are the vocabulary's."""
    fused: tuple[int, ...] = ()
    """If it interleaves several projections: how many rows each has in one round of them."""
    looked_up: bool = False
    """Only the input reads it. `Architecture.matrices` finds that out."""

    @property
    def group(self) -> Literal["blocks", "embedding", "head", "vectors"]:
        """Which rate it learns at. A tied embedding counts as the head."""
        if self.vector or self.looked_up:
            return "vectors" if self.vector else "embedding"
        return "head" if self.padded else "blocks"

    def projections(self) -> list[tuple[int, int]]:
        """The shapes of the projections that it holds."""
        sizes = self.fused or (self.rows,)
        return [(self.rows // sum(sizes) * size, self.columns) for size in sizes]

    @property
    def decays(self) -> bool:
        return not self.vector

    def share(self, rank: int, tensor: int) -> list[range]:
        """The rows and columns that one of `tensor` ranks holds, padding included."""
        axes = [range(padded(self.rows, tensor) if self.padded else self.rows), range(self.columns)]
        if self.split is not None:
            # Where they cannot be equal, no share is larger than the first.
            edges = (-(-len(axes[self.split]) * each // tensor) for each in (rank, rank + 1))
            axes[self.split] = range(*edges)
        return axes


Matrices = dict[str, Matrix]
"""A name is the parameter's key in checkpoints and seeds its values, so it never changes."""


def gain(size: int) -> Matrix:
    return Matrix(size, init="ones", vector=True)


def linear(name: str, weight: Matrix, biased: bool = True) -> Matrices:
    bias = Matrix(weight.rows, split=0 if weight.split == 0 else None, init="zeros", vector=True)
    return {f"{name}_weight": weight} | ({f"{name}_bias": bias} if biased else {})


class Piece(NamedTuple):
    """A tensor of Transformers' or GGUF's, as some rows of one of our matrices."""

    name: str
    rows: np.ndarray | None = None
    """Ours, in its order. By default all, as they are."""
    transposed: bool = False
    """Transformers keeps it as [in, out]."""
