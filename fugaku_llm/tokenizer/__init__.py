"""Training, loading, measuring and exporting tokenizers."""

from fugaku_llm.tokenizer.base import Tokenizer
from fugaku_llm.tokenizer.load import load_tokenizer

__all__ = ["Tokenizer", "load_tokenizer"]
