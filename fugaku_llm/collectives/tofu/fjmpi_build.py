"""Compiles the FJMPI query against the site's headers.

`python -m fugaku_llm.collectives.tofu.fjmpi_build` does so once, for an installation.
"""

import atexit
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

_SOURCE = Path(__file__).parent / "csrc" / "fjmpi_query.c"


def _installed() -> Path:
    digest = hashlib.sha256(_SOURCE.read_bytes()).hexdigest()[:12]
    return Path(__file__).parents[1] / "lib" / f"{platform.machine()}-fjmpi-{digest}.so"


def _compile() -> Path | str:
    """A temporary library, or what went wrong."""
    if not (compiler := shlex.split(os.environ.get("MPICC") or shutil.which("mpifcc") or "")):
        return f"there is no mpifcc to build {_SOURCE.name}; set MPICC to an MPI compiler"
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    library = Path(folder, "fjmpi_query.so")
    # Python was not linked for the large pages that Fujitsu's compiler takes by default.
    own = ["-Nclang", "-Knolargepage"] if Path(compiler[0]).name == "mpifcc" else []
    # MPI's compiler wrappers are shell scripts, which may split a path at its spaces.
    command = [
        *compiler,
        *own,
        "-shared",
        "-fPIC",
        "-o",
        str(library),
        shutil.copy(_SOURCE, folder),
    ]
    try:
        subprocess.run(command, check=True, capture_output=True, timeout=120)
    except (OSError, subprocess.SubprocessError):
        return f"{compiler[0]} could not build {_SOURCE.name}; set MPICC to an MPI compiler"
    return library


@cache
def prepared_library() -> Path | str:
    """Or why there is none. Call it before MPI starts, after which a child process may crash."""
    return _installed() if _installed().exists() else _compile()


if __name__ == "__main__":
    if isinstance(built := _compile(), str):
        sys.exit(built)
    shutil.copyfile(built, _installed())
