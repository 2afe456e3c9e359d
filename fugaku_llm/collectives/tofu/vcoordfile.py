"""Fujitsu mpiexec's `--vcoordfile`: each rank's logical coordinates, a line each."""

import re
from pathlib import Path

import numpy as np

from fugaku_llm.collectives.torus import Integers, format_shape
from fugaku_llm.errors import UserError
from fugaku_llm.store.atomic import atomic_path

_LINE = re.compile(r"\(\s*([0-9]+(?:\s*,\s*[0-9]+){0,2})\s*\)(?:\s+core=[0-9]+)?")


def write_vcoordfile(path: Path, coordinates: Integers) -> None:
    with atomic_path(path) as draft:
        draft.write_text("".join(f"({','.join(map(str, row))})\n" for row in coordinates.tolist()))


def read_vcoordfile(path: Path, shape: tuple[int, ...]) -> Integers:
    try:
        lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    except OSError as error:
        raise UserError(f"Cannot read the vcoordfile {path}: {error.strerror}.") from error
    rows = []
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        match = _LINE.fullmatch(line.strip())
        row = [int(value) for value in match[1].split(",")] if match else []
        if len(row) != len(shape) or any(at >= side for at, side in zip(row, shape, strict=True)):
            raise UserError(
                f"{path}, line {number}: {line.strip()[:40]!r} is not a node of this "
                f"{format_shape(shape)} job. Write the file again for this shape."
            )
        rows.append(row)
    return np.array(rows, np.int64).reshape(-1, len(shape))
