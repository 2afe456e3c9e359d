"""Forks local jobs from a process that has done their imports, which outweigh a small job."""

import atexit
import gc
import importlib
import json
import multiprocessing
import os
import runpy
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.connection import wait
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

from setproctitle import setproctitle

from fugaku_llm.processes import DRIVER_VARIABLE, allow_forks, signal_on_parent_death

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_THREADS = ("OMP", "GOTO", "OPENBLAS", "MKL", "NUMEXPR")
_MOST_REQUEST_BYTES = 1 << 16


def thread_limits(threads: int) -> dict[str, str]:
    return {f"{library}_NUM_THREADS": str(threads) for library in _THREADS}


class JobServer:
    """The driver's end. Start it from the main thread, with which it dies."""

    def __init__(self, modules: Sequence[str]) -> None:
        self._requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno()), *modules],
                pass_fds=[theirs.fileno()],
                # A pool of threads would not survive the fork. Jobs size their own.
                env=os.environ | thread_limits(1),
                preexec_fn=partial(signal_on_parent_death, signal.SIGKILL),
            )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def run(self, words: Sequence[str], variables: Mapping[str, str]) -> int:
        """Run a Python script with its arguments. A negative status is the signal that ended it."""
        ours, theirs = socket.socketpair()
        with ours, suppress(ConnectionError):
            with theirs:
                request = json.dumps([words, variables]).encode()
                socket.send_fds(self._requests, [request], [theirs.fileno()])
            if status := ours.recv(16):
                return int(status)
        return self._process.wait() or 1

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self._requests.close()


class _Server:
    def __init__(self, requests: socket.socket, modules: Sequence[str]) -> None:
        self._requests, self._stopped_by = requests, 0
        self._jobs: dict[int, tuple[Any, socket.socket]] = {}
        self._handlers = {number: signal.getsignal(number) for number in _STOP_SIGNALS}
        self._handle_signals(signal.SIG_DFL)
        setproctitle("fugaku-llm: job server")
        gc.disable()
        for module in modules:
            # The job meets the same error, and reports it.
            with suppress(Exception):
                importlib.import_module(module)
        gc.freeze()
        gc.enable()
        self._handle_signals(self._stop)

    def _handle_signals(self, handler: Any) -> None:
        for number, inherited in self._handlers.items():
            if inherited != signal.SIG_IGN:  # As under nohup.
                signal.signal(number, handler)

    def _stop(self, number: int, frame: FrameType | None) -> None:
        """A terminal signals the jobs too, but the driver's SIGTERM comes to us alone."""
        self._stopped_by = number
        for job, _ in self._jobs.values() if number == signal.SIGTERM else ():
            job.terminate()

    def serve(self) -> NoReturn:
        while True:
            ready = wait([self._requests, *self._jobs])
            signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
            for each in ready:
                self._end(each) if isinstance(each, int) else self._begin()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)

    def _begin(self) -> None:
        request, descriptors, *_ = socket.recv_fds(self._requests, _MOST_REQUEST_BYTES, 1)
        if not request:
            os._exit(0)
        reply = socket.socket(fileno=descriptors[0])
        if self._stopped_by:
            _answer(reply, -self._stopped_by)
            return
        words, variables = json.loads(request)
        variables[DRIVER_VARIABLE] = str(os.getpid())
        context = multiprocessing.get_context("fork")
        job = context.Process(target=self._become_job, args=(reply, words, variables))
        job.start()
        self._jobs[job.sentinel] = job, reply

    def _end(self, sentinel: int) -> None:
        job, reply = self._jobs.pop(sentinel)
        job.join()
        _answer(reply, job.exitcode)
        job.close()

    def _become_job(
        self, reply: socket.socket, words: list[str], variables: dict[str, str]
    ) -> None:
        for inherited in (self._requests, reply, *(other for _, other in self._jobs.values())):
            inherited.close()
        os.environ.update(variables)
        sys.argv = words
        setproctitle(" ".join(["fugaku-llm:", Path(words[0]).name, *words[1:]]))
        # Or a user's stage would draw the same numbers in every part.
        if random := sys.modules.get("numpy.random"):
            random.seed()
        allow_forks()
        try:
            for number, handler in self._handlers.items():
                signal.signal(number, handler)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
            runpy.run_path(words[0], run_name="__main__")
        except KeyboardInterrupt:
            sys.exit(130)
        finally:
            atexit._run_exitfuncs()


def _answer(reply: socket.socket, status: int) -> None:
    with reply, suppress(ConnectionError):
        reply.sendall(str(status).encode())


if __name__ == "__main__":
    _Server(socket.socket(fileno=int(sys.argv[1])), sys.argv[2:]).serve()
