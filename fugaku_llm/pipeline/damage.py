"""Finds damaged files in the store."""

from collections.abc import Iterable
from pathlib import Path

from fugaku_llm.pipeline.plan import Plan
from fugaku_llm.store import Artifact


def awaited(result: Artifact, *inputs: Iterable[Path]) -> list[Path]:
    """A costly rule's inputs. Once it has finished, remaking a lost one must not repeat it."""
    finished = result.finished
    return [file for files in inputs for file in files if not finished or file.exists()]


def mend_store(plan: Plan, *, dry_run: bool) -> None:
    pass
