"""What is being worked on, so that mending and pruning leave it alone."""

from pathlib import Path

from fugaku_llm.store.artifact import digest_of
from fugaku_llm.store.atomic import STORE
from fugaku_llm.store.locks import FileLock, is_held

PRUNE_LOCK = STORE / "locks" / "prune.lock"


def lock_file(output: Path) -> Path:
    """The job that writes `output` holds this."""
    return STORE / "locks" / f"{digest_of(str(output))}.lock"


def _lock_of(plan_file: Path) -> Path:
    return STORE / "locks" / f"plan-{plan_file.stem}.lock"


def use_plan(plan_file: Path) -> None:
    """Claim the plan's folders until this process ends, and let a prune that has begun finish."""
    FileLock(_lock_of(plan_file)).acquire(shared=True, wait=True)
    with FileLock(PRUNE_LOCK) as pruning:
        pruning.acquire(shared=True, wait=True)


def is_in_use(plan_file: Path) -> bool:
    return is_held(_lock_of(plan_file), even_shared=True)
