"""What every script in `workflow/scripts/` runs inside."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fugaku_llm.cluster.task import PAUSED, PYTHON_VARIABLE, progress_in
from fugaku_llm.dag.failures import forget_failure, record_failure
from fugaku_llm.dag.plan import Plan
from fugaku_llm.dag.sweep import plan_file_behind
from fugaku_llm.errors import Paused, plain_message
from fugaku_llm.processes import DRIVER_VARIABLE, end_with
from fugaku_llm.progress import has_console, log, notify, start_logging
from fugaku_llm.schedulers.slurm import requeue_this_job
from fugaku_llm.store.atomic import remove
from fugaku_llm.store.locks import FileLock
from fugaku_llm.store.usage import lock_file, use_plan

REQUEUE_VARIABLE = "FUGAKU_LLM_REQUEUE"
"""Names a folder of checkpoints. A Slurm job that adds to it and stops goes back to the queue."""

# A script imports this module first. Collecting garbage while PyTorch and Transformers load, and
# again at exit, would take a quarter of a small job's time.
gc.set_threshold(20_000)


@contextmanager
def job() -> Iterator[tuple[Plan, list[str]]]:
    """Read `PLAN OUTPUT LOG ARGUMENT...` from the command line, and guard the work.

    PLAN may be a sweep, which knows the plan behind each output.
    """
    plan_file, output, log_file = map(Path, sys.argv[1:4])
    dispatched = PYTHON_VARIABLE in os.environ
    checkpoints = Path(folder) if (folder := os.environ.get(REQUEUE_VARIABLE)) else None
    saved_before = set(progress_in(checkpoints))
    try:
        start_logging(log_file)
        # A queued job outlives its driver, whose successor finds it again.
        if (driver := os.environ.pop(DRIVER_VARIABLE, None)) and not dispatched:
            end_with(int(driver))
        plan_file = plan_file_behind(plan_file, output)
        forget_failure(plan_file, output, log_file)
        # The ledger names a dispatched job's plan.
        if not dispatched:
            use_plan(plan_file)
        lock = FileLock(lock_file(output))
        if not lock.acquire():
            notify("Waiting for an earlier job that is still writing %s.", output.parent)
            lock.acquire(wait=True)
        if output.name == "manifest.json":
            for abandoned in output.parent.glob(".*.tmp"):
                remove(abandoned)
        yield Plan.read(plan_file), sys.argv[4:]
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        if dispatched and isinstance(error, Paused):
            log.info("Training has saved and stopped. The next job continues it.")
            sys.exit(PAUSED)
        message = plain_message(error)
        log.error("%s", message or "This looks like a bug in fugaku-llm.", exc_info=not message)
        message = message or f"{type(error).__name__}: {error} (the traceback is in {log_file})"
        if not (record_failure(plan_file, output, log_file, message) or has_console()):
            print(f"error: {message}", file=sys.stderr)
        if set(progress_in(checkpoints)) - saved_before:
            requeue_this_job()
        sys.exit(1)
    finally:
        gc.freeze()
