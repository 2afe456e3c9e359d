"""Instruction data: from files, addresses and data sets to conversations."""

from fugaku_llm.corpus.instructions.sources import (
    Instructions,
    fetch_instructions,
    resolve_instructions,
)

__all__ = ["Instructions", "fetch_instructions", "resolve_instructions"]
