"""One contestant's model, its step, and the memory of its process."""

import math
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from fugaku_llm.bench.compute import Shape, favour_peers
from fugaku_llm.bench.race import Clock, Job
from fugaku_llm.config.parallel import ParallelSettings
from fugaku_llm.config.train import TrainSettings

OURS, BARE = "ours", "multiply-adds"
BARE_SHARE = 0.1
"""The bare loop does this much of a step's arithmetic, in turns that are as much shorter."""
# Peers keep freed memory and get huge pages. `lean-stock` shows PyTorch's allocator as it comes.
PEERS = ("lean-stock", "lean", "lean-compiled", "transformers", "transformers-compiled")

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


class Contestant:
    def __init__(
        self, name: str, clock: Clock, shape: Shape, micro_batches: int, threads: int
    ) -> None:
        if name not in (OURS, "lean-stock"):
            favour_peers()
        import torch._dynamo  # Every optimizer imports it, and imports are not the step's memory.

        torch.set_num_threads(threads)
        torch.manual_seed(0)
        self._name, self._clock, self._shape = name, clock, shape
        self._profile: Counter[str] = Counter()
        self._train = TrainSettings(
            lr=1e-4,
            global_batch=shape.batch * micro_batches,
            micro_batch=shape.batch,
            threads=threads,
        )
        self._step = self._trainer() if name == OURS else self._peer()

    def _mark_idle(self) -> None:
        self._idle = _memory("VmRSS")

    def _trainer(self) -> Callable[[Any], float]:
        from fugaku_llm.collectives import backend
        from fugaku_llm.model.tensor_parallel import TensorGroup
        from fugaku_llm.model.weights import RandomWeights
        from fugaku_llm.train.trainer import Trainer

        backend.start_alone()
        self._mark_idle()
        # The other tensor ranks are absent, as they are for the peers.
        alone = TensorGroup(size=self._shape.tensor, all_reduce=lambda *_, **__: None)
        trainer = Trainer(self._shape.model, self._train, ParallelSettings(data=1), ranks=alone)
        trainer.load(RandomWeights(self._shape.model, seed=0, std=0.02))
        for kind, methods in _PROFILED.items():
            for method in methods:
                self._time(vars(trainer.kernels)["library"], method, kind)
        return lambda tokens: trainer.step(lambda i: tokens[i % len(tokens)].numpy()).loss

    def _time(self, owner: object, method: str, kind: str) -> None:
        function = getattr(owner, method)

        def timed(*arguments: Any, **options: Any) -> Any:
            start = self._clock()
            result = function(*arguments, **options)
            self._profile.update({kind: self._clock() - start})
            return result

        setattr(owner, method, timed)

    def _peer(self) -> Callable[[Any], float]:
        import torch

        from fugaku_llm.bench.step import peers

        torch.set_flush_denormal(True)
        family, peer = self._shape.model.family, self._name.partition("-")[0]
        if peer == "transformers":
            import_module(f"transformers.models.{family}.modeling_{family}")
        self._mark_idle()
        model = peers.MODELS[family][peer](self._shape)
        return peers.training_step(model, self._train, compiled=self._name.endswith("compiled"))

    def take_step(self) -> Report:
        import torch

        model = self._shape.model
        size = self._train.global_batch, model.context + 1
        tokens = torch.randint(model.vocab_size // self._shape.tensor, size)
        self._profile.clear()
        loss = self._step(tokens)
        if not math.isfinite(loss):
            raise ArithmeticError(f"{self._name} reached a loss of {loss}")
        return Report(_memory("VmHWM") - self._idle, dict(self._profile))


def _memory(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", status)[0])


def make_job(name: str, clock: Clock, shape: Shape, micro_batches: int, threads: int) -> Job:
    if name == BARE:
        from fugaku_llm.kernels.library import Library

        burst = Library(threads).multiply_adds
        bursts = math.ceil(BARE_SHARE * shape.flop * micro_batches / burst())
        return lambda: sum(burst() for _ in range(bursts))
    contestant = Contestant(name, clock, shape, micro_batches, threads)
    contestant.take_step()  # The first one compiles and allocates.
    return contestant.take_step
