import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]


def find_tool(name):
    """Beside the interpreter first: an unactivated environment holds the mpich wheel's tools."""
    path = shutil.which(name, path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    return path or pytest.skip(f"needs {name}")


def mpiexec(ranks, *arguments, **environment):
    pytest.importorskip("mpi4py")
    return subprocess.run(
        [find_tool("mpiexec"), "-n", str(ranks), sys.executable, *map(str, arguments)],
        cwd=REPOSITORY,
        env=os.environ | {"OMP_NUM_THREADS": "1"} | environment,
        capture_output=True,
        text=True,
        timeout=600,
    )


def use_mpiexec(monkeypatch):
    """For `parallel.launcher`, with ranks that can import the tests."""
    pytest.importorskip("mpi4py")
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY), prepend=os.pathsep)
    return shlex.quote(find_tool("mpiexec")) + " -n {ranks}"
