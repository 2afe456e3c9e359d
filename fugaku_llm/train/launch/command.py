"""From `parallel.launcher` to a command line."""

import os
import shlex
import sys
from pathlib import Path
from typing import Literal

from fugaku_llm.collectives.topology import Topology
from fugaku_llm.collectives.torus import parse_shape
from fugaku_llm.config.parallel import ParallelSettings
from fugaku_llm.errors import UserError

LAUNCHER_VARIABLE = "FUGAKU_LLM_LAUNCHER"
"""A cluster profile's launcher, which knows its job's rank map. It replaces `parallel.launcher`."""

_TORCHRUN = f"{shlex.quote(sys.executable)} -m torch.distributed.run"
_SHORTHANDS = {
    "mpiexec": "mpiexec -n {ranks}",
    "srun": "srun --ntasks={ranks} --cpus-per-task={threads} --kill-on-bad-exit",
    "torchrun": _TORCHRUN + " --standalone --nproc-per-node={ranks} --no-python",
}
PACKED_SRUN = _SHORTHANDS["srun"] + " --distribution=block,Pack"
"""Fills each node before the next, as the plan assumes."""


def as_launched_here(parallel: ParallelSettings) -> ParallelSettings:
    launcher = os.environ.get(LAUNCHER_VARIABLE)
    return parallel.model_copy(update={"launcher": launcher}) if launcher else parallel


def launcher_words(parallel: ParallelSettings, threads: int) -> list[str]:
    """What stands before each rank's own command. No shell reads it."""
    try:
        words = shlex.split(_SHORTHANDS.get(parallel.launcher, parallel.launcher))
    except ValueError as error:
        raise UserError(f"parallel.launcher: {error}. Close the quotation.") from None
    return [
        word.replace("{ranks}", str(parallel.ranks)).replace("{threads}", str(threads))
        for word in words
    ]


def meeting_of(parallel: ParallelSettings) -> Literal["gloo", "mpi"]:
    """What the ranks find each other by, whatever then carries their messages."""
    if parallel.transport not in ("auto", "shm"):
        return "gloo" if parallel.transport == "gloo" else "mpi"
    programs = (Path(word).name for word in launcher_words(parallel, 1))
    return "mpi" if any(name.startswith(("mpiexec", "mpirun")) for name in programs) else "gloo"


def check_launch(parallel: ParallelSettings) -> None:
    """What can be known on a login node, where the launcher itself may be absent."""
    if parallel.launcher != "local" and len(launcher_words(parallel, 1)) < 2:
        raise UserError(
            f"parallel.launcher: expected local, {', '.join(_SHORTHANDS)}, or a whole command "
            f"such as 'mpirun -np {{ranks}}', got '{parallel.launcher}'."
        )
    if parallel.launcher in ("local", "torchrun") and meeting_of(parallel) == "mpi":
        raise UserError(
            f"parallel.transport: {parallel.transport} needs MPI's launcher. "
            "Set parallel.launcher: mpiexec."
        )
    if parallel.shape is not None:
        Topology.declared(parse_shape(parallel.shape), parallel.ranks)
