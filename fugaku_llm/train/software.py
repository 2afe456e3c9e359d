"""The versions behind a result."""

import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version


def describe_software(*packages: str) -> str:
    """Python's version, ours, and that of each of these packages that is installed."""
    found = [f"Python {platform.python_version()}"]
    for package in ("fugaku-llm", *packages):
        with suppress(PackageNotFoundError):
            found.append(f"{package} {version(package)}")
    return ", ".join(found)
