"""Where a step's time goes, as seen from DeepSpeed's calls to the backend."""

import time
from collections.abc import Callable
from typing import Any

from fugaku_llm.train.engine.workarounds import deepspeed

_CALLS = {
    "communication": (
        "all_gather",
        "all_gather_into_tensor",
        "all_reduce",
        "all_reduce_coalesced",
        "broadcast",
        "reduce",
        "reduce_scatter_tensor",
    ),
    # Only the pipeline makes these calls, and they block until the other stage is ready.
    "idle": ("barrier", "recv", "send"),
}


class CommunicationTimer:
    def __init__(self) -> None:
        self.seconds = dict.fromkeys(_CALLS, 0.0)
        backend = deepspeed.comm.comm.cdb
        for kind, names in _CALLS.items():
            for name in names:
                setattr(backend, name, self._timed(getattr(type(backend), name), backend, kind))

    def _timed(self, method: Callable[..., Any], backend: Any, kind: str) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            started = time.perf_counter()
            result = method(backend, *arguments, **options)
            self.seconds[kind] += time.perf_counter() - started
            return result

        return call

    def reset(self) -> None:
        self.seconds = dict.fromkeys(_CALLS, 0.0)
