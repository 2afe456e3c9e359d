"""Logging and progress: a bar on a terminal, plain lines everywhere else."""

import logging
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from tqdm import tqdm

log = logging.getLogger("fugaku_llm")

_SECONDS_BETWEEN_LINES = 15.0


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, "drawn_as_bar", False):
            return
        label = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        # A closed terminal or pipe must not take a run down with it.
        with suppress(OSError):
            tqdm.write(label + self.format(record), file=sys.stderr)


def start_logging(file: Path | None = None, *, level: int = logging.INFO) -> None:
    """Send our messages to stderr, and append them to `file`."""
    log.setLevel(level)
    log.propagate = False
    log.handlers = [_Console()]
    if file is not None:
        file.parent.mkdir(parents=True, exist_ok=True)
        handler = logging.FileHandler(file, encoding="utf-8")
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        log.addHandler(handler)


class Progress:
    """Shows the rate and time left of a long step. With `unit="B"`, sizes read as 1.2MB."""

    def __init__(self, label: str, total: int | None, unit: str, *, done: int = 0) -> None:
        self._label, self._total, self._unit = label, total, unit
        self._done = self._done_at_start = done
        self._started = self._last_line = time.monotonic()
        self._drawn = sys.stderr.isatty() and log.isEnabledFor(logging.INFO)
        self._bar = tqdm(
            desc=label,
            total=total,
            initial=done,
            unit=unit,
            unit_scale=unit == "B",
            disable=not self._drawn,
            delay=1.0,
            leave=False,
            dynamic_ncols=True,
        )

    def advance(self, amount: int = 1, note: str = "") -> None:
        self._done += amount
        self._bar.set_postfix_str(note, refresh=False)
        self._bar.update(amount)
        now = time.monotonic()
        if now - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = now
            line = self._line(now - self._started, note)
            log.info("%s", line, extra={"drawn_as_bar": self._drawn})

    def _line(self, elapsed: float, note: str) -> str:
        rate = (self._done - self._done_at_start) / elapsed
        of_total = f"/{self._total:,}" if self._total else ""
        parts = [f"{self._label}: {self._done:,}{of_total}", f"{rate:,.2f} {self._unit}/s"]
        if self._total and rate:
            parts.append(f"{tqdm.format_interval(max(self._total - self._done, 0) / rate)} left")
        return ", ".join([*parts, note] if note else parts)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._bar.close()
