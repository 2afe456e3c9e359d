"""The folder through which a launch's supervisor and its ranks talk, whatever the launcher."""

import pickle
import signal
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from fugaku_llm.config.base import Record
from fugaku_llm.config.parallel import ParallelSettings
from fugaku_llm.store import read_json, write_json
from fugaku_llm.train.crowds import RANKS_PER_FOLDER

# PJM sends SIGXCPU at the time limit, and a closed terminal sends SIGHUP.
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGXCPU)
# Any optimizer imports the first of these when it is built.
SLOW_IMPORTS = ("torch._dynamo", "fugaku_llm.train.loop")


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


class Start(Record):
    """What a rank needs in order to join the others. It comes on the command line, and the work
    from rank 0, so that no file is read by all."""

    parallel: ParallelSettings
    threads: int
    device: str
    tuned: bool
    interface: str | None = None

    def word(self) -> str:
        """Launchers differ in how they pass on quotes and spaces."""
        return urlsafe_b64encode(self.model_dump_json(exclude_defaults=True).encode()).decode()

    @classmethod
    def from_word(cls, word: str) -> Self:
        return cls.model_validate_json(urlsafe_b64decode(word))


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

    def prepare(self, work: Work, ranks: int) -> None:
        (self.path / "work.pickle").write_bytes(pickle.dumps(work))
        for rank in range(0, ranks, RANKS_PER_FOLDER):
            self._failure_file(rank).parent.mkdir()

    def pickled_work(self) -> bytes:
        # Only the supervisor writes here: the folder is new, and private to its user.
        return (self.path / "work.pickle").read_bytes()

    def _failure_file(self, rank: int) -> Path:
        return self.path / f"failures-{rank // RANKS_PER_FOLDER}/{rank}.json"

    def report(self, failure: Failure) -> None:
        write_json(self._failure_file(failure.rank), vars(failure))

    def failures(self) -> list[Failure]:
        found = (Failure(**read_json(path)) for path in self.path.glob("failures-*/[0-9]*.json"))
        return sorted(found, key=lambda failure: failure.rank)
