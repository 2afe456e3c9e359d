"""A real Snakemake run that can be held just before any of its writes."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import psutil

from fugaku_llm.bundle import SNAKEFILE
from fugaku_llm.drill.project import CONFIG_FILE
from fugaku_llm.processes import signal_on_parent_death

_HOOK = Path(__file__).with_name("hook")
_PATIENCE_SECONDS = 900


class Write(NamedTuple):
    action: str
    job: psutil.Process | None
    """None if the driver itself writes."""
    by_rank: bool


class WatchedRun:
    def __init__(self, folder: Path, target: str, *, watched: bool = True) -> None:
        self._exchange = tempfile.TemporaryDirectory()
        self._server = socket.socket(socket.AF_UNIX)
        # The project's own server is on the loopback, where no proxy leads.
        environment = os.environ | {"no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1"}
        if watched:
            address = environment["FUGAKU_LLM_DRILL"] = f"{self._exchange.name}/writes"
            paths = filter(None, [str(_HOOK), environment.get("PYTHONPATH")])
            environment["PYTHONPATH"] = os.pathsep.join(paths)
            self._server.bind(address)
            self._server.listen()
            self._server.settimeout(0.1)
        # One job at a time, so that the folder between two jobs is a state to start from.
        words = [target, "--cores", "1", "--snakefile", str(SNAKEFILE), "--configfile", CONFIG_FILE]
        self.driver = subprocess.Popen(
            [sys.executable, "-m", "snakemake", *words],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
            preexec_fn=signal_on_parent_death,
        )
        self._lines: list[str] = []
        self._reader = threading.Thread(target=self._lines.extend, args=[self.driver.stdout])
        self._reader.start()

    @property
    def output(self) -> str:
        return "".join(self._lines)

    def writes(self) -> Iterator[Write]:
        """Each writer waits until the next write is asked for, or until `release`."""
        while self.driver.poll() is None:
            try:
                self._writer = self._server.accept()[0]
            except TimeoutError:
                continue
            with self._writer:
                pid, _, action = os.fsdecode(self._writer.recv(8192)).partition(" ")
                writer = psutil.Process(int(pid))
                line = [writer, *writer.parents()]
                # Between the driver and a job stands the server that forked it.
                below = line[: [process.pid for process in line].index(self.driver.pid)][:-1]
                # Which links a job adds to results/ depends on when its driver started, and a
                # job's writes must be numbered alike in every run.
                if not (below and action.startswith("symlink")):
                    yield Write(action, below[-1] if below else None, len(below) > 1)

    def release(self) -> None:
        """Let all writers go on, unwatched from now on."""
        self._server.close()
        self._writer.close()

    def processes(self) -> list[psutil.Process]:
        driver = psutil.Process(self.driver.pid)
        return [driver, *driver.children(recursive=True)]

    def kill_all(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.driver.pid, signal.SIGKILL)

    def status(self) -> int:
        return self.driver.wait(_PATIENCE_SECONDS)

    def has_ended(self) -> bool:
        """The pipe closes only when every job and rank has gone too."""
        self._reader.join(_PATIENCE_SECONDS)
        return not self._reader.is_alive()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._reader.is_alive():
            self.kill_all()
        self.driver.wait()
        self._server.close()
        self._exchange.cleanup()
