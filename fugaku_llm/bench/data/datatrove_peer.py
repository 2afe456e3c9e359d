"""datatrove's Gopher filters and MinHash, with our units and thresholds, from JSONL to JSONL.

Its steps are called directly, which spares it an executor's logs and start-up.
"""

import io
from collections.abc import Callable
from contextlib import redirect_stderr
from pathlib import Path

from datatrove.pipeline.dedup import minhash
from datatrove.pipeline.filters import GopherQualityFilter, GopherRepetitionFilter
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter
from datatrove.utils.logging import logger
from datatrove.utils.text import TextNormConfig
from datatrove.utils.word_tokenizers import WordTokenizer
from xxhash import xxh64_intdigest

logger.disable("datatrove")


class _Units(WordTokenizer):
    """Ours, which are far quicker than its own with spaCy or Sudachi."""

    def __init__(self, split: Callable[[str], list[str]]) -> None:
        super().__init__()
        self._split = split

    def word_tokenize(self, text: str) -> list[str]:
        return self._split(text)

    def sent_tokenize(self, text: str) -> list[str]:
        raise NotImplementedError("these steps never split sentences")

    def span_tokenize(self, text: str) -> list[tuple[int, int]]:
        raise NotImplementedError("these steps never split sentences")


def quality(folder: Path) -> list[int]:
    words = _Units(str.split)
    filters = GopherQualityFilter(language=words), GopherRepetitionFilter(language=words)
    return _kept(folder, *filters)


def near_dedup(folder: Path) -> list[int]:
    # As in ours: 128 values, of shingles without case and white space.
    plain = TextNormConfig(
        remove_punctuation=False, norm_unicode_diacritics=False, norm_numbers=False
    )
    config = minhash.MinhashConfig(num_buckets=16, hashes_per_bucket=8, norm_config=plain)
    characters = _Units(lambda text: list("".join(text.split())))
    signatures = minhash.MinhashDedupSignature("signatures", config, characters)
    # Its own hash, but for the encoding, which xxhash no longer does for it from version 4.
    signatures._hash_func = lambda shingle: xxh64_intdigest(shingle.encode())
    signatures(JsonlReader(str(folder))(None, 0, 1), 0, 1)
    for bucket in range(config.num_buckets):
        step = minhash.MinhashDedupBuckets("signatures", "buckets", config=config)
        step.run(None, bucket, config.num_buckets)
    with redirect_stderr(io.StringIO()):  # It draws a bar.
        minhash.MinhashDedupCluster("buckets", "remove", config)(None, 0, 1)
    return _kept(folder, minhash.MinhashDedupFilter("remove"))


def _kept(folder: Path, *steps: Callable) -> list[int]:
    """The lines that pass, from 0."""
    documents = None
    for step in (JsonlReader(str(folder)), *steps, JsonlWriter("clean", compression=None)):
        documents = step(documents, 0, 1)
    return [int(document.id.rpartition("/")[2]) for document in documents or ()]
