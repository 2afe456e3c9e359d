"""datatrove's equivalent of normalize, quality and near_dedup, from JSONL to JSONL.

Its steps are called directly, which spares it an executor's logs and start-up. Its filters count
words, so their limits are set here to keep about the documents that ours keep.
"""

import io
from collections.abc import Callable
from contextlib import redirect_stderr
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from datatrove.pipeline.dedup import minhash
from datatrove.pipeline.filters import GopherQualityFilter, GopherRepetitionFilter
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter
from datatrove.utils.logging import logger
from datatrove.utils.word_tokenizers import WordTokenizer
from xxhash import xxh64_intdigest


class _Characters(WordTokenizer):
    """The same units as ours, which need no dictionary."""

    def word_tokenize(self, text: str) -> list[str]:
        return list("".join(text.split()))

    def sent_tokenize(self, text: str) -> list[str]:
        raise NotImplementedError("these steps never split sentences")

    def span_tokenize(self, text: str) -> list[tuple[int, int]]:
        raise NotImplementedError("these steps never split sentences")


def cleaners(folder: Path) -> dict[str, Callable[[], int]]:
    """Its own way with Japanese needs spaCy and Sudachi, and runs where they are installed."""
    logger.disable("datatrove")
    found: dict[str, Callable[[], int]] = {}
    found["datatrove, characters"] = partial(_clean, folder, _Characters())
    if all(map(find_spec, ("spacy", "sudachipy", "sudachidict_core"))):
        found["datatrove, Sudachi words"] = partial(_clean, folder, "jpn_Jpan")
    return found


def _clean(folder: Path, language: WordTokenizer | str) -> int:
    config = minhash.MinhashConfig()
    signatures = minhash.MinhashDedupSignature("signatures", config, language)
    # Its own hash, but for the encoding, which xxhash no longer does for it from version 4.
    signatures._hash_func = lambda shingle: xxh64_intdigest(shingle.encode())
    _run(
        JsonlReader(str(folder)),
        GopherQualityFilter(
            max_doc_words=None,
            min_avg_word_length=None,
            max_non_alpha_words_ratio=0.5,
            stop_words=["の", "に", "は", "を", "が", "と"],
            language=language,
        ),
        GopherRepetitionFilter(dup_n_grams=[(n, 0.6) for n in range(5, 11)], language=language),
        JsonlWriter("filtered", compression=None),
        signatures,
    )
    for bucket in range(config.num_buckets):
        step = minhash.MinhashDedupBuckets("signatures", "buckets", config=config)
        step.run(None, bucket, config.num_buckets)
    with redirect_stderr(io.StringIO()):  # It draws a bar.
        _run(minhash.MinhashDedupCluster("buckets", "remove", config))
    return _run(
        JsonlReader("filtered"),
        minhash.MinhashDedupFilter("remove"),
        JsonlWriter("clean", compression=None),
    )


def _run(*steps: Callable) -> int:
    documents = None
    for step in steps:
        documents = step(documents, 0, 1)
    return sum(1 for _ in documents or ())
