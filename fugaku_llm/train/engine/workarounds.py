"""Everything that bends DeepSpeed. Import DeepSpeed through this module, and only through it.

Each workaround has a test that fails once DeepSpeed no longer needs it.
"""

import io
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

os.environ.setdefault("DS_ACCELERATOR", "cpu")

import deepspeed

__all__ = ["apply_workarounds", "deepspeed", "quietly"]


def _next_in_pipeline(grid: Any) -> list[list[int]]:
    lines = grid.topology().get_axis_comm_lists("pipe")
    return sorted(
        [rank, line[(at + 1) % len(line)]] for line in lines for at, rank in enumerate(line)
    )


def apply_workarounds() -> None:
    # Otherwise start-up compiles a shared-memory all-reduce, which also bypasses our backend.
    # Merely reading this table would run a C compiler on every rank, to probe each extension.
    deepspeed.ops.__compatible_ops__ = {}
    # ZeRO imports the unused Muon optimizer, whose decorators load Inductor: 40 MB and seconds.
    deepspeed.runtime.compiler.compile = lambda: lambda function: function
    # The CPU accelerator refuses fp16 unless oneDNN has it, although PyTorch computes it anywhere.
    deepspeed.get_accelerator().is_fp16_supported = lambda: True
    # DeepSpeed calls two collectives by old names, and PyTorch warns at every single call.
    warnings.filterwarnings("ignore", "`torch.distributed.*` is deprecated", FutureWarning)
    # DeepSpeed's own searches every pipeline for every rank.
    deepspeed.runtime.pipe.topology.PipelineParallelGrid._build_p2p_groups = _next_in_pipeline
    deepspeed.utils.logger.setLevel(logging.ERROR)


@contextmanager
def quietly() -> Iterator[None]:
    """The pipeline prints its whole topology, one entry for each rank, past any logger."""
    with redirect_stdout(io.StringIO()):
        yield
