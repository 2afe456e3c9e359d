"""Finds damaged files in the store."""

from fugaku_llm.pipeline.plan import Plan


def mend_store(plan: Plan, *, dry_run: bool) -> None:
    pass
