"""Block sizes that `bench tune` measured, stored for each kind of processor."""

import os
import platform
import re
from pathlib import Path

from fugaku_llm.errors import UserError
from fugaku_llm.kernels.library import Library
from fugaku_llm.store import digest_of, read_json, write_json

_CPUINFO = Path("/proc/cpuinfo")
_IDENTIFYING = ("model name", "cpu family", "model", "CPU implementer", "CPU part")


def processor() -> str:
    """This machine's kind of processor. On Arm, Linux gives numbers and no name."""
    text = _CPUINFO.read_text() if _CPUINFO.exists() else ""
    found = [re.search(rf"^({field})\s*: (.*)", text, re.MULTILINE) for field in _IDENTIFYING]
    parts = [f"{m[1]} {m[2].strip()}".removeprefix("model name ") for m in found if m]
    return ", ".join(parts) or platform.machine()


def tuning_file(instruction_set: str) -> Path:
    """One file for each processor, since a cluster's nodes of several kinds share a home."""
    home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    return home / "fugaku-llm" / f"blocks-{instruction_set}-{digest_of(processor())[:8]}.json"


def store_blocks(library: Library) -> Path:
    path = tuning_file(library.instruction_set)
    content = {"processor": processor(), "threads": library.threads, "blocks": library.blocks}
    try:
        write_json(path, content)
    except OSError as error:
        raise UserError(
            f"Cannot write {path}: {error.strerror}. Set XDG_CONFIG_HOME to a folder of yours."
        ) from None
    return path


def tuned_library(threads: int, instruction_set: str | None = None) -> tuple[Library, str]:
    """With this machine's block sizes, and words that say so. By default the fastest in fp32."""
    library = Library(threads, instruction_set)
    path, origin = tuning_file(library.instruction_set), "built-in block sizes"
    if os.path.exists(path):  # noqa: PTH110 (Path.exists raises where the home is unreadable)
        blocks = read_json(path).get("blocks")
        if not (
            isinstance(blocks, dict)
            and blocks.keys() <= library.blocks.keys()
            and all(type(size) is int and 0 < size <= 2**16 for size in blocks.values())
        ):
            raise UserError(
                f"{path}: `blocks` needs sizes from 1 to 65536 for {', '.join(library.blocks)}. "
                "Delete the file, or run `fugaku-llm bench tune` again."
            )
        library, origin = Library(threads, instruction_set, blocks), f"block sizes from {path}"
    return library, f"{library.instruction_set}, {library.vector_bits}-bit vectors, {origin}"
