"""One contender's model, as it trains and is scored in a process of its own."""

import math
from collections.abc import Callable
from functools import partial
from statistics import mean
from typing import Any

import numpy as np

from fugaku_llm.bench.fairness import favour_peers
from fugaku_llm.bench.learn.contenders import LEAN, Course
from fugaku_llm.bench.race import Clock, Job
from fugaku_llm.errors import UserError
from fugaku_llm.shards.stream import UNSCORED
from fugaku_llm.shards.windows import disjoint_starts
from fugaku_llm.tokenizer import load_tokenizer

_SCORED_TOKENS = 49_152


class Learner:
    def __init__(self, course: Course, name: str, steps: int, seed: int, threads: int) -> None:
        if name.startswith(LEAN):
            favour_peers()
        import torch

        from fugaku_llm.model.weights import RandomWeights

        torch.set_num_threads(threads)
        self._course, settings = course, course.settings(name, steps, seed)
        self._model, self._mixture = course.data.open(settings)
        self._train = train = settings.train.model_copy(update={"threads": threads})
        weights = RandomWeights(self._model, seed, settings.model.init_std, settings.model.init)
        self._trainer: Any
        if name.startswith(LEAN):
            from fugaku_llm.bench.learn.lean import LeanTrainer

            self._trainer = LeanTrainer(self._model, train, autocast=bool(course.products(name)))
        else:
            from fugaku_llm.collectives import backend
            from fugaku_llm.train.trainer import Trainer

            backend.start_alone()
            products = course.products(name)
            self._trainer = Trainer(self._model, train, settings.parallel, instruction_set=products)
        self._trainer.load(weights)
        self.step: Callable[[], Any] = partial(self._trainer.step, self._mixture.sample)

    def bits_per_byte(self) -> float:
        """The mean over sources, on evenly spaced windows of their held-out text."""
        mixture, context, batch = self._mixture, self._model.context, self._train.global_batch
        streams = [s for name in mixture.source_names if (s := mixture.heldout(name))]
        if not streams:
            raise UserError("No source has held-out text, so there is no loss to reach.")
        sizes, bits = load_tokenizer(self._course.data.tokenizer.path).piece_bytes(), []
        for stream in streams:
            starts = disjoint_starts(len(stream), context, _SCORED_TOKENS // len(streams))
            windows = np.full((len(starts) + -len(starts) % batch, context + 1), UNSCORED)
            for window, start in zip(windows, starts, strict=False):
                tokens = stream.read(start, context + 1)
                window[: len(tokens)] = tokens
            nats, targets = 0.0, windows[:, 1:]
            for rows in np.split(windows, len(windows) // batch):
                scored = (rows[:, 1:] != UNSCORED).sum()
                nats += scored * self._trainer.evaluate(rows.__getitem__, 1)
            bits.append(nats / math.log(2) / sizes[targets[targets != UNSCORED]].sum())
        return float(mean(bits))


def final_score(course: Course, name: str, steps: int, seed: int) -> float:
    learner = Learner(course, name, steps, seed, threads=1)
    for _ in range(steps):
        learner.step()
    return learner.bits_per_byte()


def make_job(name: str, clock: Clock, course: Course, threads: int) -> Job:
    learner = Learner(course, name, course.steps, 1, threads)
    # The first step compiles, and the next still touch new memory.
    for _ in range(3):
        learner.step()
    return learner.step
