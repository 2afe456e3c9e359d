"""How processes may start, and when they end: with their parent, or with their job."""

import ctypes
import os
import signal
import sys
import threading
import time

DRIVER_VARIABLE = "FUGAKU_LLM_DRIVER"
"""The process with which a local job ends."""
JOB_END_VARIABLE = "FUGAKU_LLM_JOB_END"
"""When the queued job that we run in will be killed, in seconds since 1970."""
JOB_ENTRY_VARIABLE = "FUGAKU_LLM_JOB_ENTRY"
"""That job's file in the driver's ledger, which goes once the job has ended."""

_PR_SET_PDEATHSIG = 1
_LIBC = ctypes.CDLL(None)
_forkable: set[int] = set()


def allow_forks() -> None:
    """Declare that this process has started no pool of threads, which a fork would break."""
    _forkable.add(os.getpid())


def may_fork() -> bool:
    return os.getpid() in _forkable


def killed_by(status: int) -> str:
    """How a process with that negative exit status ended."""
    name = signal.Signals(-status).name
    hint = " Often that means memory ran out." if name == "SIGKILL" else ""
    return f"was killed by {name}.{hint}"


def signal_on_parent_death(number: int = signal.SIGTERM) -> None:
    """Have Linux send that signal when our parent dies. Safe between fork and exec."""
    if sys.platform == "linux":
        _LIBC.prctl(_PR_SET_PDEATHSIG, number)


def end_with(pid: int) -> None:
    """Get SIGTERM once process `pid` is gone, be it our parent or further up."""

    def watch() -> None:
        try:
            while True:
                os.kill(pid, 0)
                time.sleep(0.2)
        except ProcessLookupError:
            os.kill(os.getpid(), signal.SIGTERM)

    signal_on_parent_death()
    if sys.platform != "linux" or os.getppid() != pid:
        threading.Thread(target=watch, daemon=True).start()
