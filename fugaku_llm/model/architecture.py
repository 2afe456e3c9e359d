"""The size of a GPT and the arithmetic that follows from it."""

from collections.abc import Container

from fugaku_llm.config.base import Record

# Megatron pads each rank's share of the vocabulary to this, which suits every GEMM tile.
_VOCABULARY_MULTIPLE = 128


class Architecture(Record):
    layers: int
    hidden: int
    heads: int
    context: int
    vocab_size: int

    def padded_vocab_size(self, tensor: int = 1) -> int:
        multiple = _VOCABULARY_MULTIPLE * tensor
        return -(-self.vocab_size // multiple) * multiple

    @property
    def parameters(self) -> int:
        """Without vocabulary padding, as in the exported model."""
        block = 12 * self.hidden**2 + 13 * self.hidden
        return self.layers * block + (self.vocab_size + self.context + 2) * self.hidden

    @property
    def block_flop_per_token(self) -> int:
        """Forward and backward, with causal attention counted as half."""
        return 6 * self.hidden * (12 * self.hidden + self.context)

    @property
    def head_flop_per_token(self) -> int:
        return 6 * self.vocab_size * self.hidden

    @property
    def flop_per_token(self) -> int:
        return self.layers * self.block_flop_per_token + self.head_flop_per_token

    def blocks_per_stage(self, stages: int, recomputing: Container[int] = ()) -> list[int]:
        """Share the blocks out so that the slowest pipeline stage is as fast as it can be.

        The last stage also computes the logits, and recomputation adds a second forward pass.
        """
        block = [
            self.block_flop_per_token * (4 if stage in recomputing else 3)
            for stage in range(stages)
        ]
        head = [0] * (stages - 1) + [3 * self.head_flop_per_token]
        blocks = [1] * (stages - 1) + [0]
        for _ in range(self.layers - sum(blocks)):
            blocks[min(range(stages), key=lambda s: head[s] + (blocks[s] + 1) * block[s])] += 1
        return blocks
