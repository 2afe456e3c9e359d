"""How many steps each contender needs. That depends on no clock, so runs share the cores."""

import math
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import fugaku_llm
from fugaku_llm.bench.learn.contenders import LEAN, MODERN, OLD, TUNED, Course
from fugaku_llm.bench.learn.learner import final_score
from fugaku_llm.errors import UserError
from fugaku_llm.processes import signal_on_parent_death
from fugaku_llm.progress import log
from fugaku_llm.store import STORE, digest_of, read_json, sha256_of_file, write_json
from fugaku_llm.train.software import describe_software

_CLOSE_ENOUGH = 1.05
_USUAL_SLOPE = 0.08
"""How much of itself a small model's loss falls when its run grows by a factor e."""
_MOST_TRIES = 6


@cache
def _code() -> str:
    """Identifies the source that trains, so that no stored score outlives it."""
    package, folders = (
        Path(fugaku_llm.__file__).parent,
        ("bench/learn", "kernels", "model", "shards", "train"),
    )
    files = (file for name in folders for file in sorted((package / name).rglob("*")))
    return digest_of([sha256_of_file(f) for f in files if f.suffix in (".py", ".c", ".h")])


class Reached(NamedTuple):
    steps: int | None
    score: float


def shortest_run(score: Callable[[int], float], target: float, guess: int, most: int) -> Reached:
    """The fewest steps that were seen to reach the target, to about 5%. None past `most`."""
    seen: dict[int, float] = {}
    steps = guess
    while len(seen) < _MOST_TRIES and steps not in seen:
        seen[steps] = score(steps)
        gaps = {n: math.log(s / target) if math.isfinite(s) else 1.0 for n, s in seen.items()}
        high = min((n for n in gaps if gaps[n] <= 0), default=None)
        low = max((n for n in gaps if n < (high or math.inf)), default=None)
        slope = (gaps[low] - gaps[high]) / math.log(high / low) if low and high else _USUAL_SLOPE
        nearest = high or max(gaps)
        crossing = nearest * math.exp(max(-0.7, min(0.7, gaps[nearest] / slope)))
        if high and high <= crossing * _CLOSE_ENOUGH:
            break
        steps = min(most, math.ceil(crossing * (1.01 if high else 1.03)))
    best = min((n for n in seen if seen[n] <= target), default=None)
    return Reached(best, seen[best or max(seen)])


class Search(ExitStack):
    def __init__(self, course: Course, workers: int) -> None:
        super().__init__()
        self._course, self._threads = course, ThreadPoolExecutor(workers)
        self.callback(self._threads.shutdown, wait=False, cancel_futures=True)

    def _score(self, course: Course, name: str, steps: int, seed: int) -> float:
        """Kept in the store, so that a benchmark that was stopped goes on."""
        settings = course.settings(name, steps, seed)
        work: list[Any] = [
            settings.model.identity(),
            settings.train.identity(),
            course.data.mixture.digest,
        ]
        work += [name.startswith(LEAN), course.products(name), describe_software("torch"), _code()]
        note = STORE / "learn" / f"{digest_of(work)}.json"
        with suppress(UserError, OSError):
            return float(read_json(note)["bits_per_byte"])
        # A new process for each run, since the peers set up the allocator their own way.
        with ProcessPoolExecutor(1, get_context("spawn"), signal_on_parent_death) as process:
            bits = process.submit(final_score, course, name, steps, seed).result()
        log.info("%s, seed %d, %d steps: %.4f bits per byte", name, seed, steps, bits)
        write_json(note, {"bits_per_byte": str(bits)})
        return bits

    def _best_rate(self) -> float:
        """By factors of two from the default, until the best has a worse one on each side."""
        course, scores = self._course, dict[float, float]()
        best = course.settings(OLD, course.steps, 1).train.lr
        while rates := [lr for lr in (best / 2, best, best * 2) if lr not in scores]:
            tried = [replace(course, tuned_lr=lr) for lr in rates]
            found = self._threads.map(lambda c: self._score(c, TUNED, c.steps, 1), tried)
            scores |= zip(rates, found, strict=True)
            best = min((lr for lr in scores if math.isfinite(scores[lr])), key=scores.__getitem__)
        return best

    def run(self, ours: list[str], others: list[str], seeds: int) -> tuple[Course, pd.DataFrame]:
        """`others` run with the first seed alone. Returns the course with the rate that won."""
        course, each = self._course, range(1, seeds + 1)
        ends = self._threads.map(lambda seed: self._score(course, OLD, course.steps, seed), each)
        targets = dict(zip(each, ends, strict=True))
        found = {(OLD, seed): Reached(course.steps, targets[seed]) for seed in each}
        if TUNED in others:
            course = replace(course, tuned_lr=self._best_rate())

        def reach(entry: tuple[str, int]) -> Reached:
            name, seed = entry
            known = found.get((OLD if name == TUNED else MODERN, seed))
            guess = (known and known.steps) or max(1, course.steps // 5)

            def score(steps: int) -> float:
                return self._score(course, name, steps, seed)

            return shortest_run(score, targets[seed], guess, 2 * course.steps)

        rest = [(name, seed) for name in ours[1:] for seed in each] + [(name, 1) for name in others]
        for entries in ([(MODERN, seed) for seed in each], rest):
            found |= zip(entries, list(self._threads.map(reach, entries)), strict=True)
        rows: list[dict[str, Any]] = [
            {
                "contender": name,
                "seed": seed,
                "target": targets[seed],
                "bits_per_byte": score,
                "steps": steps,
            }
            for (name, seed), (steps, score) in found.items()
        ]
        return course, pd.DataFrame(rows).astype({"steps": float})
