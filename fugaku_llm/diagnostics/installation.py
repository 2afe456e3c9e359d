"""What one interpreter says of itself. Light enough for the driver to import."""

import hashlib
from pathlib import Path

from fugaku_llm.config.base import Record

RECORD = "fugaku-llm-environment.json"
"""The probe's answer at the top of a built environment, for login nodes that cannot run it."""
MARK = "fugaku-llm probe: "
"""Begins the probe's line, among whatever libraries and launchers print."""


class Installation(Record):
    format_version: int = 1
    python: str
    architecture: str
    code: str
    """`code_digest()` there."""
    versions: dict[str, str]
    broken: dict[str, str]
    """What failed, by module or part, with the error."""
    kernels: str | None
    """The instruction set in use."""
    mpi: str | None
    cores: int
    memory_bytes: int
    peak_flops: float | None = None
    losses: list[float] = []
    """Only in release 0.2's records."""


def code_digest() -> str:
    """The same for a checkout and for what was installed from it."""
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for path in sorted(package.rglob("*")):
        name = path.relative_to(package)
        if path.suffix in (".py", ".c", ".h") and name.parts[0] != "_workflow":
            digest.update(f"{name}\0".encode() + path.read_bytes())
    return digest.hexdigest()[:12]
