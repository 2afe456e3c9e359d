"""Block sizes that `bench tune` measured, stored for each kind of processor."""

import glob
import os
import platform
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from fugaku_llm.errors import UserError
from fugaku_llm.kernels.library import Library
from fugaku_llm.store import digest_of, read_json, write_json

_CPUINFO = Path("/proc/cpuinfo")
_IDENTIFYING = ("model name", "cpu family", "model", "CPU implementer", "CPU part")
_given: dict[str, Any] | None = None


def processor() -> str:
    """This machine's kind of processor. On Arm, Linux gives numbers and no name."""
    text = _CPUINFO.read_text() if _CPUINFO.exists() else ""
    found = [re.search(rf"^({field})\s*: (.*)", text, re.MULTILINE) for field in _IDENTIFYING]
    parts = [f"{m[1]} {m[2].strip()}".removeprefix("model name ") for m in found if m]
    return ", ".join(parts) or platform.machine()


def _folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "fugaku-llm"


def stored_sizes() -> dict[str, Any]:
    """Each file's `blocks` by its name, or None if it has none that can be read."""
    found: dict[str, Any] = {}
    # Unlike Path's, this glob passes over a home that is unreadable.
    for name in glob.glob("blocks-*.json", root_dir=_folder()):  # noqa: PTH207
        found[name] = None
        with suppress(UserError, OSError):
            found[name] = read_json(_folder() / name).get("blocks")
    return found


def use_instead_of_files(sizes: dict[str, Any]) -> None:
    """What another rank has read, so that thousands do not all look into the home folder."""
    global _given
    _given = sizes


def tuning_file(instruction_set: str) -> Path:
    """One file for each processor, since a cluster's nodes of several kinds share a home."""
    return _folder() / f"blocks-{instruction_set}-{digest_of(processor())[:8]}.json"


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
    if path.name in (stored := stored_sizes() if _given is None else _given):
        blocks = stored[path.name]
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
