"""A forward pass over many sequences that reads each shared beginning once.

The model sees one row: the tree's tokens, branch after branch. Most operators treat each token
alone and need know nothing of this. Those that use positions are replaced here.
"""

from collections.abc import Sequence
from os.path import commonprefix

import numpy as np
import torch
from torch import Tensor

from fugaku_llm.kernels.dropout import Dropout
from fugaku_llm.kernels.library import Heads
from fugaku_llm.kernels.plain import HeadNorm
from fugaku_llm.kernels.tuned import TunedKernels


class PrefixTree:
    def __init__(self, sequences: Sequence[tuple[int, ...]]) -> None:
        longest = max(map(len, sequences))
        tokens, branches, wanted = list[int](), list[np.ndarray](), list[tuple[int, int]]()
        self.paths: dict[tuple[int, ...], np.ndarray] = {}
        """Where each sequence's tokens are in the row."""
        before, path = tuple[int, ...](), np.zeros(longest, np.int64)
        # In this order a sequence shares most with the one before, and follows any that it begins.
        for ids in sorted(set(sequences), reverse=True):
            shared = len(commonprefix([before, ids]))  # noqa: RUF071 (these are no paths)
            if shared < len(ids):
                before, path = ids, path.copy()
                path[shared : len(ids)] = np.arange(len(ids) - shared) + len(tokens)
                tokens += ids[shared:]
                branches.append(path)
                wanted.append((shared, len(ids)))
            self.paths[ids] = path[: len(ids)]
        self.tokens = torch.tensor(tokens)
        self.branches = torch.from_numpy(np.stack(branches))
        """[branch, time]: whole paths. What pads them comes last, where no token sees it."""
        self.wanted = torch.tensor(wanted)
        """The part of each branch that no earlier one has."""
        time = torch.arange(longest)
        own = (time >= self.wanted[:, :1]) & (time < self.wanted[:, 1:])
        self.places = own.flatten().nonzero()[:, 0]
        """Where each token of the row is in the flattened branches."""
        self.positions = self.places % longest


class TreeKernels(TunedKernels):
    """For inference on `tree`'s row."""

    tree: PrefixTree

    def _rows(self, x: Tensor, index: Tensor) -> Tensor:
        rows = self.library.empty(index.numel(), x.shape[-1], dtype=x.dtype)
        torch.index_select(x.flatten(0, -2), 0, index.flatten(), out=rows)
        return rows.view(*index.shape, -1)

    def _attend(self, qkv: Tensor, heads: Heads) -> Tensor:
        branches = self._rows(qkv, self.tree.branches)
        mixed, _ = self.library.attention(branches, heads, None, self.tree.wanted)
        return self._rows(mixed, self.tree.places[None])

    def add_positions(self, x: Tensor, table: Tensor) -> Tensor:
        return x + table[self.tree.positions]

    def attention(
        self, qkv: Tensor, heads: int, dropout: Dropout | None = None, starts: Tensor | None = None
    ) -> Tensor:
        return self._attend(qkv, Heads(heads))

    def _rotate_and_attend(
        self,
        qkv: Tensor,
        heads: Heads,
        rotation: Tensor,
        norm: HeadNorm | None,
        dropout: Dropout | None,
    ) -> Tensor:
        return self._attend(
            self.library.rotate(qkv, heads, rotation[self.tree.positions], norm), heads
        )
