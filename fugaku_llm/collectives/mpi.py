"""The one place where MPI is loaded, since importing mpi4py's module initialises it."""

from typing import Any

from fugaku_llm.errors import UserError


def load_mpi() -> Any:
    """mpi4py's MPI module, initialised at the highest thread level that Fugaku has."""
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
