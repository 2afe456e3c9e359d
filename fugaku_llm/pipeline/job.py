"""What every script in `workflow/scripts/` runs inside."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fugaku_llm.errors import plain_message
from fugaku_llm.pipeline.plan import Plan
from fugaku_llm.processes import end_with
from fugaku_llm.progress import log, start_logging
from fugaku_llm.store import STORE, digest_of, write_json
from fugaku_llm.store.atomic import remove
from fugaku_llm.store.locks import FileLock

DRIVER_VARIABLE = "FUGAKU_LLM_DRIVER"


def lock_file(output: Path) -> Path:
    return STORE / "locks" / f"{digest_of(str(output))}.lock"


def failure_folder(plan_file: Path) -> Path:
    """Where failed jobs leave their messages, for the driver to repeat as its last words."""
    return plan_file.with_suffix(".failures")


@contextmanager
def job() -> Iterator[tuple[Plan, list[str]]]:
    """Read `PLAN OUTPUT LOG ARGUMENT...` from the command line, and guard the work."""
    plan_file, output, log_file = map(Path, sys.argv[1:4])
    try:
        start_logging(log_file)
        if driver := os.environ.pop(DRIVER_VARIABLE, None):
            end_with(int(driver))
        lock = FileLock(lock_file(output))
        if lock.acquire() is False:
            log.info("Waiting for an earlier job that is still writing %s.", output.parent)
            lock.acquire(wait=True)
        if output.name == "manifest.json":
            for abandoned in output.parent.glob(".*.tmp"):
                remove(abandoned)
        yield Plan.read(plan_file), sys.argv[4:]
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        message = plain_message(error)
        log.error("%s", message or "This looks like a bug in fugaku-llm.", exc_info=not message)
        message = message or f"{type(error).__name__}: {error} (the traceback is in {log_file})"
        with suppress(OSError):
            write_json(failure_folder(plan_file) / f"{log_file.stem}.json", {"message": message})
        sys.exit(1)
