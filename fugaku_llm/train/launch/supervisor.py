"""Starts the ranks, passes on a request to stop, and ends them all when one fails."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from types import FrameType
from typing import Any

import psutil

from fugaku_llm.config.parallel import ParallelSettings
from fugaku_llm.config.train import TrainSettings
from fugaku_llm.errors import UserError
from fugaku_llm.processes import killed_by, may_fork, signal_on_parent_death
from fugaku_llm.progress import notify
from fugaku_llm.store import STORE, read_json
from fugaku_llm.train.launch.command import as_launched_here, check_launch, launcher_words
from fugaku_llm.train.launch.exchange import (
    STOP_SIGNALS,
    Exchange,
    Failure,
    Start,
    Work,
    grace_seconds,
)


def _local_rank(exchange: Exchange, start: Start, number: int) -> None:
    from fugaku_llm.train.launch.rank import run_local_rank

    run_local_rank(exchange, start, number)


class _LocalRanks:
    poll_seconds = 0.05

    def __init__(self, exchange: Exchange, start: Start) -> None:
        multiprocessing.set_forkserver_preload(["fugaku_llm.train.launch.preload"])
        # CUDA does not survive a fork.
        method = "spawn" if start.device == "cuda" else "fork" if may_fork() else "forkserver"
        context: Any = multiprocessing.get_context(method)
        self._ranks = [
            context.Process(target=_local_rank, args=(exchange, start, number))
            for number in range(start.parallel.ranks)
        ]
        for rank in self._ranks:
            rank.start()

    def running(self) -> bool:
        return any(rank.is_alive() for rank in self._ranks)

    def crash(self) -> str | None:
        for number, rank in enumerate(self._ranks):
            if (rank.exitcode or 0) < 0:
                return f"Rank {number} {killed_by(rank.exitcode)}"
        return None

    def end(self) -> None:
        for rank in self._ranks:
            rank.kill()
            rank.join()


class _LaunchedRanks:
    poll_seconds = 0.5

    def __init__(self, exchange: Exchange, start: Start) -> None:
        self._name, *options = launcher_words(start.parallel, start.threads)
        # An environment that was never activated still has its own mpiexec.
        folders = os.pathsep.join([os.environ.get("PATH", ""), str(Path(sys.executable).parent)])
        if (program := shutil.which(self._name, path=folders)) is None:
            raise UserError(f"parallel.launcher: there is no {self._name} on this machine's PATH.")
        inherited = {k: v for k, v in os.environ.items() if k not in ("RANK", "WORLD_SIZE")}
        # Without -P, every rank would search the working directory for each module.
        rank = [sys.executable, "-P", "-m", "fugaku_llm.train.launch.rank", str(exchange.path)]
        self._process = subprocess.Popen(
            [program, *options, *rank, start.word()],
            env=inherited | {"OMP_NUM_THREADS": str(start.threads)},
            stdin=subprocess.DEVNULL,
            # Launchers answer Ctrl-C by killing their ranks, which would lose the last steps.
            start_new_session=True,
            preexec_fn=signal_on_parent_death,
        )

    def running(self) -> bool:
        return self._process.poll() is None

    def crash(self) -> str | None:
        if not (status := self._process.poll()):
            return None
        return (
            f"{Path(self._name).name} ended with status {status} and no rank left a message, so "
            "one was killed or never started. The launcher's own lines above say which."
        )

    def end(self) -> None:
        with suppress(psutil.NoSuchProcess):
            launcher = psutil.Process(self._process.pid)
            family = [launcher, *launcher.children(recursive=True)] if self.running() else []
            self._process.terminate()
            for survivor in psutil.wait_procs(family, timeout=5)[1]:
                with suppress(psutil.NoSuchProcess):
                    survivor.kill()


@contextmanager
def _relaying_stop(exchange: Exchange) -> Iterator[None]:
    def handle(number: int, frame: FrameType | None) -> None:
        if not exchange.stop_file.exists():
            exchange.stop_file.touch()
            notify("Stopping after this step. Press Ctrl-C again to stop at once, unsaved.")
        elif number == signal.SIGINT:
            raise KeyboardInterrupt

    in_main_thread = threading.current_thread() is threading.main_thread()
    # Under nohup, SIGHUP is ignored and must stay so.
    heeded = [
        s for s in STOP_SIGNALS if s != signal.SIGHUP or signal.getsignal(s) != signal.SIG_IGN
    ]
    before = {number: signal.signal(number, handle) for number in heeded if in_main_thread}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _silent(failures: list[Failure], ranks: int) -> list[int]:
    return sorted(set(range(ranks)) - {failure.rank for failure in failures})


def _diagnose(failures: list[Failure], crash: str | None, parallel: ParallelSettings) -> str:
    if causes := [failure for failure in failures if not failure.waiting]:
        first = causes[0]
        # A plain message that is the same on several ranks is about the run, not about a rank.
        if first.plain and (first.rank == 0 or len(causes) > 1):
            return first.message
        return f"Rank {first.rank} on {first.host} failed:\n{first.message.rstrip()}"
    if crash and (parallel.launcher == "local" or not failures):
        return crash
    if not failures:
        return "The ranks ended without a result or a message. Their own lines above may say why."
    seen = f"Rank {failures[0].rank} reported: {failures[0].message.rstrip()}"
    if not (silent := _silent(failures, parallel.ranks)):
        return f"The ranks lost contact with each other. {seen}"
    names = ", ".join(map(str, silent[:8])) + (" and others" if len(silent) > 8 else "")
    return (
        f"Rank {names} stopped answering: it hangs or has died (parallel.timeout_minutes is "
        f"{parallel.timeout_minutes:g}).\n{seen}"
    )


def _watch(ranks: _LocalRanks | _LaunchedRanks, exchange: Exchange, start: Start) -> Any:
    give_up = float("inf")
    while ranks.running() and not ranks.crash() and time.monotonic() < give_up:
        if failures := exchange.failures():
            if not all(failure.waiting for failure in failures):
                break
            one_suspect = len(_silent(failures, start.parallel.ranks)) <= 1
            patience = 1.0 if one_suspect else grace_seconds(start.parallel)
            give_up = min(give_up, time.monotonic() + patience)
        time.sleep(ranks.poll_seconds)
    if exchange.result_file.exists():
        return read_json(exchange.result_file)["result"]
    raise UserError(_diagnose(exchange.failures(), ranks.crash(), start.parallel))


def launch(
    work: Work,
    train: TrainSettings,
    parallel: ParallelSettings,
    *,
    stoppable: bool = False,
    interface: str | None = None,
) -> Any:
    """Run `work` on every rank of the layout, and return rank 0's result.

    `stoppable` work heeds `Rank.stop_requested`. Any other is simply ended by a signal.
    """
    parallel = as_launched_here(parallel)
    check_launch(parallel)
    own = train.model_dump(include={"threads", "device"})
    start = Start(parallel=parallel, tuned=train.kernels == "tuned", interface=interface, **own)
    local = parallel.launcher == "local"
    # Other hosts see only the shared file system.
    parent = None if local else (STORE / "launches").absolute()
    if parent:
        parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as folder:
        exchange = Exchange(Path(folder))
        exchange.prepare(work, parallel.ranks)
        with _relaying_stop(exchange) if stoppable else nullcontext():
            ranks = (_LocalRanks if local else _LaunchedRanks)(exchange, start)
            try:
                return _watch(ranks, exchange, start)
            finally:
                ranks.end()
