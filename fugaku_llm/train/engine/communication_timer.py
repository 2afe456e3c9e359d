"""Where a step's time goes: into collectives and messages, or into waiting for another stage."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

from fugaku_llm.collectives.backend import transport_in_use
from fugaku_llm.train.engine.workarounds import deepspeed

Kind = Literal["communication", "idle"]
_COLLECTIVES = (
    "all_gather",
    "all_gather_into_tensor",
    "all_reduce",
    "all_reduce_coalesced",
    "broadcast",
    "reduce",
    "reduce_scatter_tensor",
)


class CommunicationTimer:
    """It sees DeepSpeed's calls to the backend by itself."""

    def __init__(self) -> None:
        self._transport, backend = transport_in_use(), deepspeed.comm.comm.cdb
        for name in _COLLECTIVES:
            setattr(backend, name, partial(self.collective, getattr(type(backend), name), backend))
        self.reset()

    def collective(self, *call: Any, **options: Any) -> Any:
        """If it gives something to wait for, that wait counts too."""
        work = self.time("communication", *call, **options)
        return work and _TimedWork(self, work)

    def time(self, kind: Kind, call: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        started = time.perf_counter()
        result = call(*arguments, **options)
        self._seconds[kind] += time.perf_counter() - started
        return result

    def _borrowed(self) -> float:
        return self._transport.borrowed_seconds() if self._transport else 0.0

    def reset(self) -> None:
        self._seconds = {"communication": -self._borrowed(), "idle": 0.0}

    @property
    def communication(self) -> float:
        """With what the transport's own thread took from computation."""
        return self._seconds["communication"] + self._borrowed()

    @property
    def idle(self) -> float:
        return self._seconds["idle"]


class _TimedWork(NamedTuple):
    timer: CommunicationTimer
    work: Any

    def wait(self) -> None:
        self.timer.time("communication", self.work.wait)
