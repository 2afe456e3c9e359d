"""One contestant's model, its step, and the memory of its process."""

import math
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from fugaku_llm.bench.compute import Shape
from fugaku_llm.bench.fairness import favour_peers
from fugaku_llm.bench.race import Clock, Job
from fugaku_llm.config.parallel import ParallelSettings
from fugaku_llm.config.train import TrainSettings

OURS, OURS_FP32, BARE = "ours", "ours-fp32", "multiply-adds"
BARE_SHARE = 0.1
"""The bare loop does this much of a step's arithmetic, in turns that are as much shorter."""
# Peers keep freed memory and get huge pages. `lean-stock` shows PyTorch's allocator as it comes.
FP32_PEERS = ("lean-stock", "lean", "lean-compiled", "transformers", "transformers-compiled")
PEERS = (*FP32_PEERS, *(f"{name}-autocast" for name in FP32_PEERS))
Step = Callable[[Any], tuple[float, float]]

_PROFILED = {
    "gemm": ("gemm", "pack"),
    "attention": ("attention", "attention_gradient", "rotate", "rotate_gradient"),
    "softmax": ("exponentiate_rows",),
    "layer_norm": ("norm", "norm_gradient"),
    "optimizer": ("sum_of_squares", "adamw"),
}


@dataclass(frozen=True)
class Report:
    peak_bytes: int
    """Resident memory so far, above that of the process with its imports and no model."""
    profile: dict[str, float]
    losses: list[float]
    """Of every step so far. All are on the same tokens, so their fall shows the updates."""
    first_norm: float


@dataclass(frozen=True)
class Course:
    """What every contestant is given."""

    shape: Shape
    micro_batches: int
    threads: int
    instruction_set: str | None
    """The 16-bit one that `ours` runs on, if any."""


class Contestant:
    def __init__(self, name: str, clock: Clock, course: Course) -> None:
        shape, micro_batches, threads = course.shape, course.micro_batches, course.threads
        ours = name in (OURS, OURS_FP32)
        if not (ours or "stock" in name):
            favour_peers()
        import torch._dynamo  # Every optimizer imports it, and imports are not the step's memory.

        from fugaku_llm.model.weights import RandomWeights

        torch.set_num_threads(threads)
        self._name, self._clock, self._shape = name, clock, shape
        self._profile: dict[str, float] = defaultdict(float)
        self._train = TrainSettings(
            lr=1e-4,
            min_lr=1e-4,
            warmup_steps=0,
            global_batch=shape.batch * micro_batches,
            micro_batch=shape.batch,
            threads=threads,
        )
        self._weights = RandomWeights(shape.model, seed=0, std=0.02)
        products = course.instruction_set if name == OURS else None
        self._step = self._trainer(products) if ours else self._peer()
        size = self._train.global_batch, shape.model.context + 1
        words = shape.model.vocab_size // shape.tensor
        self._tokens = torch.randint(words, size, generator=torch.Generator().manual_seed(0))
        self._steps: list[tuple[float, float]] = []

    def _mark_idle(self) -> None:
        self._idle = _memory("VmRSS")

    def _trainer(self, instruction_set: str | None) -> Step:
        from fugaku_llm.collectives import backend
        from fugaku_llm.model.tensor_parallel import TensorGroup
        from fugaku_llm.train.trainer import Trainer

        backend.start_alone()
        self._mark_idle()
        # The other tensor ranks are absent, as they are for the peers.
        alone = TensorGroup(size=self._shape.tensor, all_reduce=lambda *_, **__: None)
        trainer = Trainer(
            self._shape.model,
            self._train,
            ParallelSettings(data=1),
            ranks=alone,
            instruction_set=instruction_set,
        )
        trainer.load(self._weights)
        for kind, methods in _PROFILED.items():
            for method in methods:
                self._time(vars(trainer.kernels)["library"], method, kind)

        def step(tokens: Any) -> tuple[float, float]:
            done = trainer.step(lambda i: tokens[i % len(tokens)].numpy())
            return done.loss, done.grad_norm or math.nan

        return step

    def _time(self, owner: object, method: str, kind: str) -> None:
        function = getattr(owner, method)

        def timed(*arguments: Any, **options: Any) -> Any:
            start = self._clock()
            result = function(*arguments, **options)
            self._profile[kind] += self._clock() - start
            return result

        setattr(owner, method, timed)

    def _peer(self) -> Step:
        import torch

        from fugaku_llm.bench.step import peers

        torch.set_flush_denormal(True)
        family, peer = self._shape.model.family, self._name.partition("-")[0]
        if peer == "transformers":
            import_module(f"transformers.models.{family}.modeling_{family}")
        self._mark_idle()
        model = peers.build_peer(peer, self._shape, self._weights)
        options = {option: option in self._name for option in ("compiled", "autocast")}
        return peers.training_step(model, self._train, **options)

    def take_step(self) -> Report:
        self._profile.clear()
        self._steps.append(self._step(self._tokens))
        losses, first_norm = [loss for loss, _ in self._steps], self._steps[0][1]
        return Report(_memory("VmHWM") - self._idle, dict(self._profile), losses, first_norm)


def _memory(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", status)[0])


def make_job(name: str, clock: Clock, course: Course) -> Job:
    if name == BARE:
        from fugaku_llm.kernels.library import Library

        burst = Library(course.threads, course.instruction_set).multiply_adds
        bursts = math.ceil(BARE_SHARE * course.shape.flop * course.micro_batches / burst())
        return lambda: sum(burst() for _ in range(bursts))
    contestant = Contestant(name, clock, course)
    # The first step compiles, and the second still touches new memory beside the optimizer's.
    for _ in range(2):
        contestant.take_step()
    return contestant.take_step
