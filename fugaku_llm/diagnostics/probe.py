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
from typing import Any, Literal, TypeVar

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


def _peak(threads: int) -> float:
    from fugaku_llm.kernels.select import measure_peak

    return measure_peak(threads)


def _losses(transport: Literal["gloo", "mpi"], threads: int) -> list[float]:
    """The real trainer learns one sample by heart."""
    import numpy as np

    from fugaku_llm.collectives import backend
    from fugaku_llm.config.parallel import ParallelSettings
    from fugaku_llm.config.train import TrainSettings
    from fugaku_llm.model.gpt2 import GPT2
    from fugaku_llm.model.weights import RandomWeights
    from fugaku_llm.train.trainer import Trainer

    backend.start_alone(transport)
    model = GPT2(layers=2, hidden=128, heads=2, context=64, vocab_size=512)
    train = TrainSettings(steps=5, global_batch=2, threads=threads)
    trainer = Trainer(model, train, ParallelSettings(data=1))
    trainer.load(RandomWeights(model, seed=0, std=0.02))
    losses = [trainer.step(lambda _: np.arange(model.context + 1)).loss for _ in range(train.steps)]
    backend.stop()
    return losses


def examine(transport: Literal["gloo", "mpi"] | None) -> Installation:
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
    trial: dict[str, Any] = {}
    if transport:
        trial["peak_flops"] = attempt("kernels", partial(_peak, cores))
        trial["losses"] = attempt("training", partial(_losses, transport, cores)) or []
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
        **trial,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", choices=("gloo", "mpi"), help="also take a few steps")
    parser.add_argument("--record", action="store_true", help=f"write {RECORD} in sys.prefix")
    arguments = parser.parse_args()
    found = examine(arguments.train)
    if not arguments.record:
        print(f"\n{MARK}{found.model_dump_json()}", flush=True)
        sys.exit()
    Path(sys.prefix, RECORD).write_text(found.model_dump_json(indent=1) + "\n", encoding="utf-8")
    for part, problem in found.broken.items():
        print(f"{part}: {problem}", file=sys.stderr)
    # The node that builds may have no MPI library. `doctor` brings that up.
    sys.exit(bool(found.broken.keys() - {"mpi"}))
