"""Scales the bounds down to a few ranks, and records what the preloaded library cannot see."""

import os
import sys

from fugaku_llm.train import crowds

crowds.RANKS_PER_FOLDER = crowds.MOST_READERS = 2
crowds.MOST_RANKS_PER_STORED_FILE, crowds._COPIES_SERVED = 1, 1


def note(kind, detail):
    with open(os.environ["SHIM_RECORD"], "a") as record:  # noqa: PTH123
        record.write(f"{os.environ['PMI_RANK']}\t{os.getpid()}\t{kind}\t{detail}\n")


def watch(event, arguments):
    if event in ("subprocess.Popen", "os.fork", "os.system") and "mpi4py.MPI" in sys.modules:
        note("child", arguments[:2])


if "PMI_RANK" in os.environ:
    sys.addaudithook(watch)
