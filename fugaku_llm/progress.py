"""Logging and progress: a bar on a terminal, plain lines everywhere else."""

import logging
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from tqdm import tqdm

log = logging.getLogger("fugaku_llm")

CALM_VARIABLE = "FUGAKU_LLM_CALM"
"""Set while the driver follows its jobs' logs. They then write nowhere else."""
VERBOSE_VARIABLE = "FUGAKU_LLM_VERBOSE"
PROGRESS, NOTICE = logging.INFO + 1, logging.INFO + 2
logging.addLevelName(PROGRESS, "PROGRESS")
logging.addLevelName(NOTICE, "NOTICE")

warnings_shown: dict[str, None] = {}
"""This process's, in order and each once."""

_FEWEST_SECONDS_BETWEEN_LINES, _MOST_SECONDS_BETWEEN_LINES = 1.0, 15.0


def notify(message: str, *arguments: Any) -> None:
    """Log what is no warning, and yet belongs on a calm terminal."""
    log.log(NOTICE, message, *arguments)


class _Console(logging.Handler):
    latest = ""

    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, "for_the_file", False):
            return
        _Console.latest = record.getMessage()
        if record.levelno == logging.WARNING:
            warnings_shown[_Console.latest] = None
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
        handler = logging.FileHandler(file, encoding="utf-8", errors="backslashreplace")
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        log.handlers = [handler] if CALM_VARIABLE in os.environ else [*log.handlers, handler]


def last_shown() -> str:
    return _Console.latest


def has_console() -> bool:
    return any(isinstance(handler, _Console) for handler in log.handlers)


class Progress:
    """Shows the rate and time left of a long step. With `unit="B"`, sizes read as 1.2MB."""

    def __init__(self, label: str, total: int | None, unit: str, *, done: int = 0) -> None:
        self._label, self._total, self._unit = label, total, unit
        self._done = self._done_at_start = done
        self._started = self._last_line = self._last_shown = time.monotonic()
        self._drawn = sys.stderr.isatty() and has_console() and log.isEnabledFor(logging.INFO)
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
        # Often at first, since the driver's own line follows these.
        pause = min((now - self._started) / 40, _MOST_SECONDS_BETWEEN_LINES)
        if now - self._last_line >= max(pause, _FEWEST_SECONDS_BETWEEN_LINES):
            shown = not self._drawn and now - self._last_shown >= _MOST_SECONDS_BETWEEN_LINES
            self._last_line, self._last_shown = now, now if shown else self._last_shown
            line = self._line(now - self._started, note)
            log.log(PROGRESS, "%s", line, extra={"for_the_file": not shown})

    def _line(self, elapsed: float, note: str) -> str:
        rate = (self._done - self._done_at_start) / elapsed
        parts = [f"{self._label}: {self._amount(self._done)}"]
        if self._total:
            parts[0] += f" of {self._amount(self._total)}"
        if self._total and rate:
            parts.append(f"{tqdm.format_interval(max(self._total - self._done, 0) / rate)} left")
        parts += [note] if note else []
        return ", ".join([*parts, f"{tqdm.format_sizeof(rate)} {self._unit}/s"])

    def _amount(self, count: int) -> str:
        return tqdm.format_sizeof(count, "B") if self._unit == "B" else f"{count:,}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._bar.close()
