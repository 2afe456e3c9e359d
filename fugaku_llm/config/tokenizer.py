"""The `tokenizer` section."""

from typing import Annotated

from pydantic import AfterValidator, Field

from fugaku_llm.config.base import Count, Positive, Section, Whole

TRAINER_THREADS = 8
"""Not a setting: the trainer's result depends on it, so it must never follow the machine."""

_SMALLEST_VOCABULARY = 300
_LARGEST_VOCABULARY = 1_000_000


def _vocabulary_size(size: int) -> int:
    if not _SMALLEST_VOCABULARY <= size <= _LARGEST_VOCABULARY:
        raise ValueError(
            f"expected {_SMALLEST_VOCABULARY} to {_LARGEST_VOCABULARY:,} pieces, got {size:,}. "
            "Bytes and reserved pieces alone take 288."
        )
    return size


VocabularySize = Annotated[Count, AfterValidator(_vocabulary_size)]


class TokenizerSettings(Section):
    """`path` wins over `per_language`, and that over `vocab_size`, which every config inherits."""

    vocab_size: VocabularySize = 8192
    """Pieces in one vocabulary trained on all sources. A small corpus may yield fewer.
    With a `model.init_from` that is yet to be downloaded, it only tells `plan` the size."""
    per_language: dict[str, VocabularySize] | None = Field(default=None, min_length=1)
    """llm-jp's recipe instead: pieces for each source language, merged and re-estimated."""
    path: str | None = Field(default=None, min_length=1)
    """Use this one: a `tokenizer.json`, a SentencePiece file, a model's folder or a Hub name."""
    extend: Annotated[Whole, Field(le=_LARGEST_VOCABULARY)] = 0
    """Pieces to learn from the sources and add to the tokenizer of `path` or `model.init_from`."""
    sample_bytes: Count | None = None
    """The most text to train on. By default 500 bytes for each piece asked for."""
    character_coverage: Annotated[Positive, Field(le=1)] = 0.9995
    """The share of the sample's characters that get a piece. The rest are spelt in bytes."""
