"""A model in Transformers' files, run forward on the trainer's layers and kernels."""

import json
from collections.abc import Iterator
from os.path import commonprefix
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from torch import Tensor
from transformers import AutoConfig

from fugaku_llm.errors import UserError
from fugaku_llm.evaluate.pretrained import load_model
from fugaku_llm.evaluate.windows import Chances, Window
from fugaku_llm.kernels import trial
from fugaku_llm.kernels.prefix_tree import PrefixTree, TreeKernels
from fugaku_llm.model.huggingface import HuggingFaceWeights
from fugaku_llm.model.huggingface_files import read_architecture
from fugaku_llm.model.layers import Blueprint, share_of, whole_model
from fugaku_llm.progress import log

# Enough new tokens to repay a pass over the weights; and a bound on attention's padded copies.
_BATCH_TOKENS, _MOST_PADDED = 1024, 16_384
_HEAD_TOKENS = 384


class TunedModel:
    def __init__(self, folder: Path, threads: int, precision: str = "fp32") -> None:
        """A `UserError` says why we cannot compute what Transformers would."""
        model = read_architecture(folder)
        if json.loads((folder / "config.json").read_bytes()).get("activation_function") == "gelu":
            raise UserError("it asks for the exact GELU.")
        if 4 * model.parameters > psutil.virtual_memory().total * 0.8:
            raise UserError("its weights in fp32 would not leave this machine enough memory.")
        self.config = AutoConfig.from_pretrained(folder, local_files_only=True)
        self.kernels = TreeKernels(*trial.library_for(precision, threads))
        layers = whole_model(Blueprint(model, self.kernels))
        weights = HuggingFaceWeights(folder, model)
        for parameter in layers.requires_grad_(False).eval().parameters():
            for region, values in share_of(parameter).tiles(0, parameter.view(-1)):
                values.copy_(weights.read(region))
        *self._layers, loss = layers.children()
        self._head = loss.get_parameter("weight")[: model.vocab_size]

    def score(self, windows: list[Window]) -> Iterator[dict[Window, Chances]]:
        for batch in _batches(windows):
            yield self._score_batch(batch)

    def _score_batch(self, windows: list[Window]) -> dict[Window, Chances]:
        tree = self.kernels.tree = PrefixTree([window.ids[:-1] for window in windows])
        passing = tree.tokens[None], None, None
        for layer in self._layers:
            passing = layer(passing)
        askers = np.concatenate([tree.paths[w.ids[:-1]][-w.scored :] for w in windows])
        targets = torch.tensor([token for w in windows for token in w.ids[-w.scored :]])
        logs, likeliest = self._predict(passing[0][0], torch.from_numpy(askers), targets)
        counts = [window.scored for window in windows]
        parts = zip(windows, logs.split(counts), likeliest.split(counts), strict=True)
        return {window: Chances(own, bool(best.all())) for window, own, best in parts}

    def _predict(self, states: Tensor, askers: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Each target's log-probability after its asker, and whether it is the likeliest."""
        library, (rows, row_of) = self.kernels.library, askers.unique(return_inverse=True)
        logs, likeliest = torch.empty(len(targets)), torch.empty(len(targets), dtype=torch.bool)
        first = 0
        for tile in rows.tensor_split(-(-len(rows) // _HEAD_TOKENS)):
            logits = library.gemm(states[tile], self._head.T)
            asked = (row_of >= first) & (row_of < first + len(tile))
            at = row_of[asked] - first
            picked = logits[at, targets[asked]]
            maxima, sums = library.exponentiate_rows(logits)
            logs[asked] = picked - maxima[at] - sums[at].log()
            likeliest[asked] = picked == maxima[at]
            first += len(tile)
        return logs, likeliest


def _batches(windows: list[Window]) -> Iterator[list[Window]]:
    """Neighbours in this order share most. A question's choices stay together if they fit."""
    batch, tokens, longest = list[Window](), 0, 0
    for window in sorted(set(windows)):
        full = tokens >= _BATCH_TOKENS and window.prompt != batch[-1].prompt
        if batch and (full or max(longest, len(window.ids)) * len(batch) > _MOST_PADDED):
            yield batch
            batch, tokens, longest = [], 0, 0
        shared = commonprefix([batch[-1].ids, window.ids]) if batch else ()  # noqa: RUF071
        tokens, longest = tokens + len(window.ids) - len(shared), max(longest, len(window.ids))
        batch.append(window)
    if batch:
        yield batch


def load_scorer(folder: Path, threads: int, precision: str = "fp32") -> Any:
    """For `score_windows`."""
    try:
        return TunedModel(folder, threads, precision)
    except UserError as error:
        reason = str(error).removeprefix("model.init_from: ").partition(". ")[0].rstrip(".")
        log.info("This model is scored through Transformers, which is slower: %s.", reason)
        return load_model(folder)
