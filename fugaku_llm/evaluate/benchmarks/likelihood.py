"""How likely a model finds the end of a sequence of tokens."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers.cache_utils import DynamicLayer

from fugaku_llm.errors import UserError

_BATCH_TOKENS = 1024
# Below this length, reading a prompt again in a batch is quicker than one call for each choice.
_WORTH_SHARING = 32


class Window(NamedTuple):
    ids: tuple[int, ...]
    scored: int
    """How many of the last ids count."""


Likelihood = tuple[float, bool]
"""The log-probability, and whether each token was the likeliest."""


def shared_length(prompt: Sequence[int], wholes: Sequence[Sequence[int]]) -> int:
    """Where scoring starts, given the ids of a prompt alone and with each of its choices.

    A choice may merge with the prompt's last token. All are then scored from before that token,
    so that they stay comparable and none is left without a token.
    """
    columns = zip(prompt, *(whole[:-1] for whole in wholes), strict=False)
    length = 0
    for length, column in enumerate(columns, 1):
        if len(set(column)) > 1:
            return length - 1
    return length


def windows_of(ids: Sequence[int], start: int, context: int) -> list[Window]:
    """Score each token from `start` on once, after as many of the tokens before it as fit."""
    windows = []
    for first in range(start, len(ids), context):
        end = min(first + context, len(ids))
        windows.append(Window(tuple(ids[max(0, end - context - 1) : end]), end - first))
    return windows


def _likelihood(logits: torch.Tensor, window: Window) -> Likelihood:
    """`logits` ends with the prediction of the window's last token."""
    chances = logits[-window.scored :].float().log_softmax(-1)
    targets = torch.tensor(window.ids[-window.scored :])
    total = chances.gather(1, targets[:, None]).sum()
    if total.isnan():
        raise UserError("The model gives NaN for a probability, so its weights cannot be scored.")
    return float(total), bool((chances.argmax(-1) == targets).all())


def _score_batch(model: Any, windows: list[Window]) -> dict[Window, Likelihood]:
    # Padding comes last, where no token can see it.
    ids = pad_sequence([torch.tensor(window.ids[:-1]) for window in windows], batch_first=True)
    skipped = min(len(window.ids) - 1 - window.scored for window in windows)
    kept = ids.shape[1] - skipped
    logits = model(ids, use_cache=False, logits_to_keep=kept).logits[:, -kept:]
    return {
        window: _likelihood(row[: len(window.ids) - 1 - skipped], window)
        for window, row in zip(windows, logits, strict=True)
    }


def _score_choices(model: Any, windows: list[Window]) -> dict[Window, Likelihood]:
    """Read the prompt once for all its choices."""
    found, cache, read = {}, None, 0
    for window in windows:
        unread = torch.tensor([window.ids[read:-1]])
        output = model(unread, cache=cache, use_cache=True, logits_to_keep=window.scored)
        found[window] = _likelihood(output.logits[0], window)
        cache, read = output.cache, len(window.ids) - 1 - window.scored
        cache.crop(-window.scored)
    return found


def _can_rewind(model: Any) -> bool:
    """Recurrent states and sliding windows cannot forget a choice."""
    cache = getattr(model(torch.tensor([[0]]), use_cache=True), "cache", None)
    layers = getattr(cache, "layers", None)
    return bool(layers) and all(type(layer) is DynamicLayer for layer in layers or [])


@torch.inference_mode()
def score_windows(model: Any, windows: list[Window]) -> Iterator[dict[Window, Likelihood]]:
    """The windows' likelihoods, a few at a time."""
    by_prompt = defaultdict(list)
    for window in windows:
        by_prompt[window.ids[: -window.scored]].append(window)
    rewinds, singles = _can_rewind(model), []
    for prompt, choices in by_prompt.items():
        if rewinds and len(choices) > 1 and len(prompt) >= _WORTH_SHARING:
            yield _score_choices(model, choices)
        else:
            singles += choices
    singles.sort(key=lambda window: -len(window.ids))
    first = 0
    while first < len(singles):
        count = max(1, _BATCH_TOKENS // len(singles[first].ids))
        yield _score_batch(model, singles[first : first + count])
        first += count
