"""Sampling several texts side by side, so that one pass over the weights serves them all."""

from collections.abc import Container, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fugaku_llm.errors import UserError
from fugaku_llm.evaluate.plan import generation_bytes
from fugaku_llm.tokenizer import Tokenizer

_TOP_K = 40
_MOST_ROWS = 16


class Sampling(NamedTuple):
    max_tokens: int
    temperature: float
    """0 takes the likeliest token."""
    seed: int


class Draft:
    """A text that is being written. It has its own random numbers, whatever its neighbours."""

    def __init__(
        self, tokenizer: Tokenizer, ids: Sequence[int], ends: Container[int], sampling: Sampling
    ) -> None:
        self.ids, self.ends, self.finished = list(ids), ends, False
        self._tokenizer, self._temperature = tokenizer, sampling.temperature
        self._most_ids = len(ids) + sampling.max_tokens
        self._prompt_characters = len(tokenizer.decode(ids))
        self._generator = torch.Generator().manual_seed(sampling.seed)

    @property
    def text(self) -> str:
        # A character spelt in bytes decodes as U+FFFD until its last byte has come.
        return self._tokenizer.decode(self.ids).rstrip("\ufffd")[self._prompt_characters :]

    def draw(self, logits: Tensor) -> None:
        # A model from elsewhere may have rows that only pad its vocabulary.
        best, tokens = logits[: self._tokenizer.vocab_size].topk(_TOP_K if self._temperature else 1)
        if not best[0].isfinite():
            raise UserError(
                "The model's predictions are not numbers, so its training has diverged. "
                "Train again with a lower train.lr."
            )
        chances = (best / (self._temperature or 1)).softmax(0)
        token = int(tokens[torch.multinomial(chances, 1, generator=self._generator)])
        self.ids += [token] * (token not in self.ends)
        self.finished = token in self.ends or len(self.ids) == self._most_ids


def rows_that_fit(model: Any, tokens: int) -> int:
    """Of texts this long. It follows from the model alone, so every machine batches alike."""
    config = model.config.get_text_config()
    heads = getattr(config, "num_attention_heads", 1)
    shared = (getattr(config, "num_key_value_heads", None) or heads) / heads
    floats = config.hidden_size * (2 * config.num_hidden_layers * shared + 24)
    room = generation_bytes(sum(weight.nbytes for weight in model.parameters()))
    return max(1, min(_MOST_ROWS, int(room // (4 * floats * tokens))))


def left_padded(rows: Sequence[Sequence[int]], filler: int) -> tuple[Tensor, Tensor]:
    """The ids, and their attention mask."""
    width = max(map(len, rows))
    ids = torch.tensor([[filler] * (width - len(row)) + list(row) for row in rows])
    lengths = torch.tensor([len(row) for row in rows])
    return ids, (torch.arange(width) >= width - lengths[:, None]).long()


@torch.inference_mode()
def write(model: Any, drafts: Sequence[Draft]) -> Iterator[Draft]:
    """Yields a draft whenever it has drawn a token. The caller may then declare it finished."""
    context = window = model.config.max_position_embeddings
    while open_drafts := [draft for draft in drafts if not draft.finished]:
        yield from _until_full(model, open_drafts, window)
        # Positions are absolute, so a full cache cannot slide: start again from the last half.
        window = max(1, context // 2)


def _until_full(model: Any, drafts: list[Draft], window: int) -> Iterator[Draft]:
    unread, mask = left_padded([draft.ids[-window:] for draft in drafts], 0)
    positions, cache = (mask.cumsum(1) - 1).clamp(min=0), None
    while True:
        output = model(
            unread, cache=cache, attention_mask=mask, position_ids=positions, logits_to_keep=1
        )
        for draft, logits in zip(drafts, output.logits[:, -1], strict=True):
            draft.draw(logits)
            yield draft
        positions, cache = positions[:, -1:] + 1, output.cache
        has_room = (positions[:, 0] < model.config.max_position_embeddings).tolist()
        rows = [row for row, draft in enumerate(drafts) if has_room[row] and not draft.finished]
        if not rows:
            return
        if len(rows) < len(drafts):
            cache.batch_select_indices(torch.tensor(rows))
            drafts, positions, mask = [drafts[row] for row in rows], positions[rows], mask[rows]
        unread = torch.tensor([draft.ids[-1:] for draft in drafts])
        mask = torch.cat([mask, torch.ones_like(unread)], 1)
