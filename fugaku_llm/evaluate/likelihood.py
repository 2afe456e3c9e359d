"""Scores windows: on our kernels where we know the model, and otherwise through Transformers."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers.cache_utils import DynamicLayer

from fugaku_llm.evaluate.tuned_model import TunedModel
from fugaku_llm.evaluate.windows import Chances, Window

_BATCH_TOKENS = 1024
# Below this length, reading a prompt again in a batch is quicker than one call for each choice.
_WORTH_SHARING = 32


def _chances(logits: torch.Tensor, window: Window) -> Chances:
    """`logits` ends with the prediction of the window's last token."""
    logs = logits[-window.scored :].float().log_softmax(-1)
    targets = torch.tensor(window.ids[-window.scored :])
    return Chances(logs.gather(1, targets[:, None])[:, 0], bool((logs.argmax(-1) == targets).all()))


def _score_batch(model: Any, windows: list[Window]) -> dict[Window, Chances]:
    # Padding comes last, where no token can see it.
    ids = pad_sequence([torch.tensor(window.ids[:-1]) for window in windows], batch_first=True)
    skipped = min(len(window.ids) - 1 - window.scored for window in windows)
    kept = ids.shape[1] - skipped
    logits = model(ids, use_cache=False, logits_to_keep=kept).logits[:, -kept:]
    return {
        window: _chances(row[: len(window.ids) - 1 - skipped], window)
        for window, row in zip(windows, logits, strict=True)
    }


def _score_choices(model: Any, windows: list[Window]) -> dict[Window, Chances]:
    """Read the prompt once for all its choices."""
    found, cache, read = {}, None, 0
    for window in windows:
        unread = torch.tensor([window.ids[read:-1]])
        output = model(unread, cache=cache, use_cache=True, logits_to_keep=window.scored)
        found[window] = _chances(output.logits[0], window)
        cache, read = output.cache, len(window.ids) - 1 - window.scored
        cache.crop(-window.scored)
    return found


def _can_rewind(model: Any) -> bool:
    """Recurrent states and sliding windows cannot forget a choice."""
    cache = getattr(model(torch.tensor([[0]]), use_cache=True), "cache", None)
    layers = getattr(cache, "layers", None)
    return bool(layers) and all(type(layer) is DynamicLayer for layer in layers or [])


@torch.no_grad()
def score_windows(model: Any, windows: list[Window]) -> Iterator[dict[Window, Chances]]:
    """A few at a time, in any order."""
    if isinstance(model, TunedModel):
        yield from model.score(windows)
        return
    by_prompt = defaultdict(list)
    for window in windows:
        by_prompt[window.prompt].append(window)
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
