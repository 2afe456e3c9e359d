"""The search behind `bench tune`: one block size at a time, with the others held."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fugaku_llm.bench.compute import Shape
from fugaku_llm.bench.products import PASSES, Layer
from fugaku_llm.kernels.library import Heads, Library
from fugaku_llm.progress import Progress

Blocks = dict[str, int]
Race = Callable[[list[Blocks], set[str], int], list[float]]
"""From candidates, the kinds of work and a number of rounds, to each candidate's seconds."""

CANDIDATES = {
    "depth": ("gemm", (128, 192, 256, 384, 512, 768, 1024, 2048)),
    "columns": ("gemm", (128, 192, 256, 384, 512, 768, 1024)),
    "strip": ("gemm", (24, 48, 96, 192)),
    "queries": ("attention", (32, 64, 128, 256)),
    "keys": ("attention", (48, 96, 192, 384)),
}
# A smaller gain is as likely to be noise.
_WORTHWHILE = 1.01


def search(start: Blocks, race: Race, rounds: int) -> tuple[Blocks, float, list[dict[str, Any]]]:
    """The best sizes, their speed over `start`, and a row for each size tried."""
    best, rows = dict(start), []
    with Progress("tune", len(CANDIDATES), "sizes") as progress:
        for name, (kind, sizes) in CANDIDATES.items():
            tried = sorted({*sizes, best[name]})
            seconds = race([best | {name: size} for size in tried], {kind}, rounds)
            ratios = {
                size: seconds[tried.index(best[name])] / t
                for size, t in zip(tried, seconds, strict=True)
            }
            if max(ratios.values()) > _WORTHWHILE:
                best[name] = max(ratios, key=ratios.__getitem__)
            rows += [{"block": name, "size": size, "ratio": ratios[size]} for size in tried]
            progress.advance(1)
    if best == start:
        return start, 1.0, rows
    # The winner of a noisy race flatters itself, so it must also win a fresh one.
    before, after = race([start, best], {"gemm", "attention"}, 2 * rounds)
    return (best, before / after, rows) if after < before else (start, 1.0, rows)


class Workload:
    """A block's products and its attention, forward and backward."""

    def __init__(self, library: Library, shapes: list[Shape]) -> None:
        self._library = partial(Library, library.threads, library.instruction_set)
        self._jobs: list[tuple[str, Callable[[Library], object]]] = []
        for shape in shapes:
            sizes = shape.linear_layers()
            for part in (name for name in sizes if name != "head"):
                layer = Layer.random(library, shape.tokens, *sizes[part])
                for a, b in map(layer.operands, PASSES):
                    out = library.empty_activation(len(a), b.shape[1]).zero_()
                    self._jobs.append(("gemm", partial(Library.gemm, a=a, b=b, out=out)))
            qkv = library.empty_activation(
                shape.batch, shape.model.context, sizes["qkv"][1]
            ).uniform_(-1, 1)
            model = shape.model
            group = model.heads // getattr(model, "kv_heads", model.heads)
            heads = Heads(model.heads // shape.tensor, group)
            self._jobs.append(("attention", partial(_attend, qkv=qkv, heads=heads)))

    def race(self, candidates: list[Blocks], kinds: set[str], rounds: int) -> list[float]:
        """Candidates take turns on each job, and the fastest turn counts."""
        libraries = [self._library(blocks) for blocks in candidates]
        jobs = [job for kind, job in self._jobs if kind in kinds]
        seconds = [[[_time(job, own) for own in libraries] for job in jobs] for _ in range(rounds)]
        return np.min(seconds, axis=0).sum(axis=0).tolist()


def _attend(library: Library, qkv: Any, heads: Heads) -> None:
    out, log_sums = library.attention(qkv, heads, None)
    library.attention_gradient(out, qkv, out, log_sums, heads, None)


def _time(job: Callable[[Library], object], library: Library) -> float:
    start = time.perf_counter()
    job(library)
    return time.perf_counter() - start
