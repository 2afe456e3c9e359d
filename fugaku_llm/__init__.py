"""Pretrain a Japanese/English GPT on CPUs. `Document` is the whole public Python surface."""

from fugaku_llm.corpus.document import Document

__all__ = ["Document"]
