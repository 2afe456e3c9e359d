"""The folder through which a launch's supervisor and its ranks talk, whatever the launcher."""

import pickle
import signal
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fugaku_llm.config.parallel import ParallelSettings
from fugaku_llm.config.train import TrainSettings
from fugaku_llm.store import read_json, write_json

# PJM sends SIGXCPU at the time limit, and a closed terminal sends SIGHUP.
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGXCPU)


def grace_seconds(parallel: ParallelSettings) -> float:
    """How long after the first rank loses contact the others get to say the same."""
    return min(60.0, 2 + 60 * parallel.timeout_minutes)


@dataclass(frozen=True)
class Rank:
    """What the work is told. torch.distributed is ready by then."""

    number: int
    collectives: str
    """Says which collectives and transport are in use."""
    stop_requested: Callable[[], bool]
    """True on at least one rank once the run should save and stop."""


Work = Callable[[Rank], Any]
"""Runs on every rank. It must be picklable, and rank 0's result must fit in JSON."""


@dataclass(frozen=True)
class Order:
    work: Work
    train: TrainSettings
    parallel: ParallelSettings


@dataclass(frozen=True)
class Failure:
    rank: int
    host: str
    message: str
    plain: bool
    """The message is meant for the user as it is."""
    waiting: bool
    """The rank only lost contact with another, so it is not the cause."""


@dataclass(frozen=True)
class Exchange:
    path: Path

    @property
    def stop_file(self) -> Path:
        return self.path / "stop"

    @property
    def rendezvous(self) -> Path:
        return self.path / "rendezvous"

    @property
    def result_file(self) -> Path:
        return self.path / "result.json"

    def send_order(self, order: Order) -> None:
        (self.path / "order.pickle").write_bytes(pickle.dumps(order))

    def order(self) -> Order:
        # Only the supervisor writes here: the folder is new, and private to its user.
        return pickle.loads((self.path / "order.pickle").read_bytes())

    def report(self, failure: Failure) -> None:
        # Fugaku allows 1,000 processes to create files in one folder at a time.
        write_json(self.path / f"failures-{failure.rank // 512}/{failure.rank}.json", vars(failure))

    def failures(self) -> list[Failure]:
        found = (Failure(**read_json(path)) for path in self.path.glob("failures-*/[0-9]*.json"))
        return sorted(found, key=lambda failure: failure.rank)
