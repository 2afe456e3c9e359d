"""The one place where MPI is loaded, since importing mpi4py's module initialises it."""

import os
from typing import Any

from fugaku_llm.collectives.tofu import fjmpi_build
from fugaku_llm.errors import UserError


def load_mpi() -> Any:
    """mpi4py's MPI module, initialised at the highest thread level that Fugaku has."""
    # Only rank 0 asks how the job is wired.
    if "0" in (os.environ.get(name) for name in ("PMIX_RANK", "PMI_RANK", "OMPI_COMM_WORLD_RANK")):
        fjmpi_build.prepared_library()
    try:
        import mpi4py

        mpi4py.rc.thread_level = "serialized"
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise UserError(
            f"The MPI transport needs mpi4py and an MPI library ({error}). "
            "Install them: pip install mpi4py, and mpich if the system has no MPI."
        ) from error
    return MPI
