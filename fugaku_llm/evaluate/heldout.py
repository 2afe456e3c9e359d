"""Loss and bits per byte on held-out documents, beside a unigram model of the training tokens."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F

from fugaku_llm.evaluate.noise import ratio_with_error
from fugaku_llm.evaluate.table import COLUMNS
from fugaku_llm.progress import Progress, log
from fugaku_llm.shards.mixture import Mixture
from fugaku_llm.shards.stream import UNSCORED
from fugaku_llm.shards.windows import disjoint_starts
from fugaku_llm.tokenizer import Tokenizer


def unigram_nats(counts: np.ndarray) -> np.ndarray:
    """Each token's cost under add-one smoothing, which keeps unseen tokens finite."""
    return np.log(counts.sum() + len(counts)) - np.log(counts + 1.0)


@torch.inference_mode()
def _nats(model: Any, window: np.ndarray, given: Sequence[int] = ()) -> float:
    """Tokens that are `given` cost nothing."""
    tokens = torch.from_numpy(window)
    logits = model(tokens[None, :-1], use_cache=False).logits[0]
    targets = tokens[1:].masked_fill(torch.from_numpy(np.isin(window[1:], given)), UNSCORED)
    return float(F.cross_entropy(logits, targets, ignore_index=UNSCORED, reduction="sum"))


def text_nats(model: Any, tokenizer: Tokenizer, text: str) -> float:
    """The cost of a text that begins a document, in windows of the model's context."""
    ids = np.array([tokenizer.roles.opening, *tokenizer.encode(text)])
    context = model.config.max_position_embeddings
    starts = range(0, len(ids) - 1, context)
    return sum(_nats(model, ids[start : start + context + 1]) for start in starts)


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
        windows = []
        with Progress(f"score {name}", len(starts), "window") as progress:
            for start in starts:
                window = stream.read(start, context + 1)
                # A start token is put there, and the model is not asked to foresee it.
                targets = window[1:][~np.isin(window[1:], lead)]
                documents_begun = (window[:-1] == tokenizer.eos_id).sum()
                size = piece_bytes[targets].sum() - prefix_bytes * documents_begun
                cost = _nats(model, window, lead)
                windows.append((cost, unigram[targets].sum(), len(targets), size))
                progress.advance()
        nats, baseline, tokens, sizes = np.array(windows).T
        for metric, units in (("loss", tokens), ("bits_per_byte", sizes * math.log(2))):
            value, stderr = ratio_with_error(nats, units)
            rows.append(
                [f"heldout/{name}", metric, value, stderr, ratio_with_error(baseline, units)[0]]
            )
    return pd.DataFrame(rows, columns=COLUMNS)
