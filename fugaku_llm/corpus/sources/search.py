"""From a file, a folder or a glob to the files it means."""

import glob
import os
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from fugaku_llm.corpus.readers import kinds
from fugaku_llm.errors import UserError, suggest
from fugaku_llm.store import RESULTS, STORE


class Found(NamedTuple):
    name: str
    """Relative to the folder, or to the glob's fixed start, so that the data can move."""
    path: Path
    named: bool
    """The pattern asked for this very file, not merely for its folder."""


def find_files(pattern: str) -> list[Found]:
    """Sorted by name. Hidden files and the workflow's own output are not searched."""
    path = Path(os.path.expanduser(pattern))  # noqa: PTH111 - pathlib raises on an unknown user
    if os.path.lexists(path):
        root, matched = path if path.is_dir() else path.parent, [path]
    else:
        root = Path(*takewhile(lambda part: not glob.has_magic(part), path.parts))
        # Not pathlib's, whose ** neither follows links nor skips hidden files.
        matched = [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    if not matched:
        raise UserError(f"{pattern} matches no file.{_hint(path)}")

    output = [Path.cwd() / folder for folder in (STORE, RESULTS)]
    output = [folder for folder in output if not root.absolute().is_relative_to(folder)]
    named = kinds.singles_out(pattern)
    found: dict[Path, Found] = {}
    for match in matched:
        for file in _walk(match, output, frozenset()):
            if file != path and kinds.is_hidden(file.name):
                continue
            name = os.fsencode(file.relative_to(root)).decode("utf-8", "backslashreplace")
            if file == match or file not in found:
                found[file] = Found(name, file, named and file == match)
    return sorted(found.values())


def _walk(path: Path, output: list[Path], above: frozenset[Path]) -> Iterator[Path]:
    if any(map(path.absolute().is_relative_to, output)):
        return
    if path.is_file():
        yield path
    elif not path.exists():
        raise UserError(f"{path} is a link to {path.readlink()}, which does not exist.")
    elif path.is_dir() and (real := path.resolve()) not in above:
        try:
            children = [child for child in path.iterdir() if not kinds.is_hidden(child.name)]
        except OSError as error:
            raise UserError(f"Cannot read {path}: {error.strerror}.") from None
        for child in children:
            yield from _walk(child, output, above | {real})


def _hint(path: Path) -> str:
    start = "" if path.is_absolute() else f" Relative paths start at {Path.cwd()}."
    if not glob.has_magic(str(path)) and os.access(path.parent, os.R_OK) and path.parent.is_dir():
        names = [child.name for child in path.parent.iterdir()]
        if (hint := suggest(path.name, names)).startswith("Did"):
            return f" {hint}{start}"
    return start
