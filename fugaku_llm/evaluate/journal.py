"""Results that took long or cost money, kept as they come so that a stopped job repeats none."""

import json
import os
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

_VERSION = 1


class Journal:
    """A file that only grows. A line that cannot be read counts as never written."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self._path, self._lock = path, threading.Lock()
        self.entries: dict[str, Any] = {}
        with path.open("rb") as file:
            for line in file:
                with suppress(ValueError, LookupError, TypeError):
                    record = json.loads(line)
                    if record["format_version"] == _VERSION:
                        self.entries |= record["entries"]

    def add(self, entries: Mapping[str, Any]) -> None:
        line = json.dumps({"format_version": _VERSION, "entries": entries})
        with self._lock, self._path.open("ab", buffering=0) as file:
            # The line end comes first, to close a line that a kill has torn.
            file.write(f"\n{line}".encode())
            os.fsync(file.fileno())
            self.entries |= entries

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)
