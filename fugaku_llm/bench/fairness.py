"""The peers' best settings, and what their libraries then choose."""

import ctypes
import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from fugaku_llm.compiler import BuildError, compile_library
from fugaku_llm.errors import UserError


def _cpu_words() -> set[str]:
    return set(Path("/proc/cpuinfo").read_text().split())


def _unlock_mkl() -> None:
    """MKL uses AVX-512 only on Intel's processors, which halves its speed on AMD's recent ones.

    It asks through two functions, and the first loaded library that has them answers.
    """
    if not {"AuthenticAMD", "avx512f"} <= _cpu_words():
        return
    with TemporaryDirectory() as folder:
        source, library = Path(folder, "intel.c"), Path(folder, "intel.so")
        names = "mkl_serv_intel_cpu", "mkl_serv_intel_cpu_true"
        source.write_text("".join(f"int {name}(void) {{ return 1; }}" for name in names))
        try:
            compile_library(["-fvisibility=default", str(source)], library)
        except BuildError as error:
            raise UserError(f"The peers cannot be given their best settings: {error}") from None
        ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)


@cache
def favour_peers() -> None:
    """Have PyTorch ask for huge pages, and glibc keep freed ones, as our arena does.

    Call it before torch is imported.
    """
    _unlock_mkl()
    os.environ["THP_MEM_ALLOC_ENABLE"] = "1"
    trim_threshold, mmap_max = -1, -4
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(trim_threshold, -1)
        mallopt(mmap_max, 0)


def favour_openblas() -> None:
    """It picks kernels by model number, so a newer processor gets old ones.

    NumPy loads it on import: this serves the processes that start afterwards.
    """
    if {"avx512f", "avx512dq", "avx512bw", "avx512vl"} <= _cpu_words():
        os.environ.setdefault("OPENBLAS_CORETYPE", "SkylakeX")


def peer_libraries() -> dict[str, str]:
    """The instructions that each says it uses, in a process set up as a peer's."""
    favour_openblas()
    verbose = os.environ | {"MKL_VERBOSE": "1", "ONEDNN_VERBOSE": "1"}
    said = subprocess.run(
        [sys.executable, "-m", __name__], env=verbose, capture_output=True, text=True
    ).stdout
    patterns = {"MKL": r"architecture (.*?),", "oneDNN": r"isa:(.*)", "OpenBLAS": r"OpenBLAS (.*)"}
    return {
        name: found[1].strip() for name in patterns if (found := re.search(patterns[name], said))
    }


def _use_every_library() -> None:
    favour_peers()
    import numpy  # noqa: F401 (it loads OpenBLAS)
    import torch
    from threadpoolctl import threadpool_info

    x = torch.ones(64, 64)
    torch.mm(x, x)
    if torch.backends.mkldnn.is_available():
        torch.ops.aten.mkldnn_linear(x.to_mkldnn(), x)
    for library in threadpool_info():
        if library["internal_api"] == "openblas":
            print("OpenBLAS", library["architecture"])


if __name__ == "__main__":
    _use_every_library()
