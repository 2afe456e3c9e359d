"""Tries out the interpreter that runs it: `python -m fugaku_llm.diagnostics.probe`."""

import argparse
import importlib
import os
import platform
import sys
from collections.abc import Callable
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import TypeVar

import psutil

from fugaku_llm.diagnostics.installation import MARK, RECORD, Installation, code_digest

T = TypeVar("T")

# Those with compiled parts, which can be installed and yet not load on this processor.
_MODULES = (
    "fasttext",
    "fugashi",
    "numpy",
    "pandas",
    "pyarrow.parquet",
    "resiliparse.parse.html",
    "safetensors",
    "sentencepiece",
    "tokenizers",
    "torch",
    "xxhash",
    "fugaku_llm.train.engine.workarounds",
)
_REPORTED = ("torch", "deepspeed", "lm-eval", "gguf")


def _kernels() -> str:
    import torch

    from fugaku_llm.kernels.block_sizes import tuned_library

    library, _ = tuned_library(1)
    # Small whole numbers, so that the product is exact in any order.
    a, b = (torch.randint(-4, 5, shape).float() for shape in ((67, 301), (301, 131)))
    if not torch.equal(library.gemm(a, b), a @ b):
        raise ArithmeticError(f"the {library.instruction_set} kernels multiply wrongly")
    return library.instruction_set


def _mpi() -> str:
    """Names the library without starting it, which a login node may not allow."""
    import mpi4py

    mpi4py.rc.initialize = "mpi4py.MPI" in sys.modules
    from mpi4py import MPI

    return " ".join(MPI.Get_library_version().strip("\0").splitlines()[0].split())


def examine() -> Installation:
    broken: dict[str, str] = {}

    def attempt(part: str, action: Callable[[], T]) -> T | None:
        try:
            return action()
        except Exception as error:
            broken[part] = " ".join(f"{type(error).__name__}: {error}".split())[:400]
            return None

    for module in _MODULES:
        attempt(module, partial(importlib.import_module, module))
    cores = len(os.sched_getaffinity(0))
    installed = {each.name.replace("_", "-"): each.version for each in metadata.distributions()}
    return Installation(
        python=platform.python_version(),
        architecture=platform.machine(),
        code=code_digest(),
        versions={name: installed[name] for name in _REPORTED if name in installed},
        kernels=attempt("kernels", _kernels),
        mpi=attempt("mpi", _mpi),
        cores=cores,
        memory_bytes=psutil.virtual_memory().total,
        broken=broken,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", action="store_true", help=f"write {RECORD} in sys.prefix")
    arguments = parser.parse_args()
    found = examine()
    if not arguments.record:
        print(f"\n{MARK}{found.model_dump_json()}", flush=True)
        sys.exit()
    Path(sys.prefix, RECORD).write_text(found.model_dump_json(indent=1) + "\n", encoding="utf-8")
    for part, problem in found.broken.items():
        print(f"{part}: {problem}", file=sys.stderr)
    # The node that builds may have no MPI library. `doctor` brings that up.
    sys.exit(bool(found.broken.keys() - {"mpi"}))
