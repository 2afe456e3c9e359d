"""Loss and bits per byte on held-out documents, beside a unigram model of the training tokens."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from fugaku_llm.evaluate.likelihood import score_windows
from fugaku_llm.evaluate.noise import ratio_with_error
from fugaku_llm.evaluate.table import COLUMNS
from fugaku_llm.evaluate.windows import Window
from fugaku_llm.progress import Progress, log
from fugaku_llm.shards.mixture import Mixture
from fugaku_llm.shards.windows import disjoint_starts
from fugaku_llm.tokenizer import Tokenizer


def unigram_nats(counts: np.ndarray) -> np.ndarray:
    """Each token's cost under add-one smoothing, which keeps unseen tokens finite."""
    return np.log(counts.sum() + len(counts)) - np.log(counts + 1.0)


def _nats(
    model: Any, windows: list[Window], progress: Progress, given: Sequence[int] = ()
) -> dict[Window, float]:
    """Tokens that are `given` cost nothing."""
    nats, uses = {}, Counter(windows)
    for found in score_windows(model, list(uses)):
        for window, chances in found.items():
            counted = torch.from_numpy(~np.isin(window.ids[1:], given))
            nats[window] = -float(chances.logs[counted].sum())
            progress.advance(uses[window])
    return nats


def _whole(ids: Sequence[int]) -> Window:
    return Window(tuple(ids), len(ids) - 1)


def text_nats(model: Any, tokenizer: Tokenizer, texts: list[str], label: str) -> list[float]:
    """The cost of texts that each begin a document, in windows of the model's context."""
    context, cuts = model.config.max_position_embeddings, []
    for text in texts:
        ids = [tokenizer.roles.opening, *tokenizer.encode(text)]
        cuts.append([_whole(ids[at : at + context + 1]) for at in range(0, len(ids) - 1, context)])
    windows = [window for cut in cuts for window in cut]
    with Progress(label, len(windows), "window") as progress:
        nats = _nats(model, windows, progress)
    return [sum(nats[window] for window in cut) for cut in cuts]


def score_heldout(
    model: Any, tokenizer: Tokenizer, mixture: Mixture, most_tokens: int
) -> pd.DataFrame:
    context = model.config.max_position_embeddings
    piece_bytes, prefix_bytes = tokenizer.piece_bytes(), tokenizer.prefix_bytes
    rows, lead = [], tokenizer.roles.lead
    for name in mixture.source_names:
        stream = mixture.heldout(name)
        if stream is None or len(stream) < 2:
            log.warning("Source '%s' has no held-out text, so it gets no score.", name)
            continue
        unigram = unigram_nats(mixture.token_counts(name))
        starts = disjoint_starts(len(stream), context, most_tokens)
        read, windows = [stream.read(start, context + 1) for start in starts], []
        asked = [_whole(window.tolist()) for window in read]
        with Progress(f"score {name}", len(starts), "window") as progress:
            # A start token is put there, and the model is not asked to foresee it.
            costs = _nats(model, asked, progress, lead)
        for window, key in zip(read, asked, strict=True):
            targets = window[1:][~np.isin(window[1:], lead)]
            documents_begun = (window[:-1] == tokenizer.eos_id).sum()
            size = piece_bytes[targets].sum() - prefix_bytes * documents_begun
            windows.append((costs[key], unigram[targets].sum(), len(targets), size))
        nats, baseline, tokens, sizes = np.array(windows).T
        for metric, units in (("loss", tokens), ("bits_per_byte", sizes * math.log(2))):
            value, stderr = ratio_with_error(nats, units)
            rows.append(
                [f"heldout/{name}", metric, value, stderr, ratio_with_error(baseline, units)[0]]
            )
    return pd.DataFrame(rows, columns=COLUMNS)
