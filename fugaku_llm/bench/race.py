"""Contestants in processes of their own, which get the cores in turn for a few milliseconds.

A shared machine's speed drifts by tens of percent within seconds, so timing one contestant after
another gives ratios that are mostly noise. Here all but one are stopped at any moment, each has
a clock that stops with it, and every slow spell falls on all of them alike.
"""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import get_context
from typing import Any, Self

from fugaku_llm.errors import UserError
from fugaku_llm.processes import signal_on_parent_death

Clock = Callable[[], float]
Job = Callable[[], Any]
Calls = list[tuple[float, Any]]
"""The seconds and the result of each call of a job."""


class Race:
    def __init__(self, turn_seconds: dict[str, float], threads: int) -> None:
        cores = sorted(os.sched_getaffinity(0))[:threads]
        self._runners = [_Runner(name, cores) for name in turn_seconds]
        self._turn_seconds = turn_seconds

    def prepare(self, make_job: Callable[..., Job], *arguments: Any) -> None:
        """Have each call `make_job(name, clock, *arguments)`, untimed."""
        for runner in self._runners:
            runner.pipe.send((make_job, arguments))
            runner.receive()

    def run(self, calls: int) -> dict[str, Calls]:
        results: dict[str, Calls] = {}
        for runner in self._runners:
            runner.pause()
            runner.pipe.send(calls)
        while waiting := [runner for runner in self._runners if runner.name not in results]:
            for runner in waiting:
                runner.resume()
                if runner.pipe.poll(self._turn_seconds[runner.name]):
                    results[runner.name] = runner.receive()
                runner.pause()
        for runner in self._runners:
            runner.resume()
        return {runner.name: results[runner.name] for runner in self._runners}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type | None, *_: object) -> None:
        for runner in self._runners:
            runner.pipe.close()
        for runner in self._runners:
            # One that ends by itself cleans up, but after a failure it may be busy or stopped.
            runner.process.join(0 if failure else 10)
            runner.process.kill()
            runner.process.join()


class _Runner:
    def __init__(self, name: str, cores: list[int]) -> None:
        context = get_context("spawn")
        self.name, self._paused_seconds = name, context.RawValue("d", 0)
        self.pipe, theirs = context.Pipe()
        self.process: Any = context.Process(
            target=_serve, args=(name, cores, theirs, self._paused_seconds)
        )
        self.process.start()

    def pause(self) -> None:
        self._signal(signal.SIGSTOP)
        self._paused_at = time.perf_counter()

    def resume(self) -> None:
        self._paused_seconds.value += time.perf_counter() - self._paused_at
        self._signal(signal.SIGCONT)

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(self.process.pid, number)

    def receive(self) -> Any:
        try:
            answer = self.pipe.recv()
        except (EOFError, ConnectionError):
            answer = "its process died, perhaps for lack of memory"
        if isinstance(answer, str):
            raise UserError(f"The contestant `{self.name}` failed: {answer}")
        return answer


def _serve(name: str, cores: list[int], pipe: Any, paused_seconds: Any) -> None:
    # Only the parent can end a stopped process, so this one must not outlive it.
    signal_on_parent_death(signal.SIGKILL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.sched_setaffinity(0, cores)

    def clock() -> float:
        while True:
            before, now = paused_seconds.value, time.perf_counter()
            if paused_seconds.value == before:
                return now - before

    def timed(job: Job) -> tuple[float, Any]:
        start, result = clock(), job()
        return clock() - start, result

    try:
        while True:
            if isinstance(order := pipe.recv(), tuple):
                job = order[0](name, clock, *order[1])
                pipe.send(None)
            else:
                pipe.send([timed(job) for _ in range(order)])
    except Exception as error:
        with suppress(OSError):
            pipe.send(f"{type(error).__name__}: {error}")
