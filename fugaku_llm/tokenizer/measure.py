"""How well a tokenizer compresses each source."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from fugaku_llm.progress import log
from fugaku_llm.store import Artifact, atomic_path
from fugaku_llm.tokenizer.base import Tokenizer
from fugaku_llm.tokenizer.sample import TextSource, sample_lines

COMPRESSION_FILE = "compression.csv"

_BYTES_PER_SOURCE = 1_000_000
_COLUMNS = ["source", "characters", "tokens", "characters_per_token", "byte_fallback_share"]
_EXTENSION_COLUMNS = ["tokens_before", "tokens_per_character_before", "tokens_per_character_after"]


def measure_compression(
    tokenizer: Tokenizer,
    sources: Sequence[TextSource],
    artifact: Artifact,
    before: Tokenizer | None = None,
) -> None:
    """Encode up to 1 MB from all over each source, then log and store the result.

    `before` is the tokenizer that this one extends.
    """
    is_fallback = tokenizer.is_fallback()
    rows = []
    for source in sources:
        text = "".join(sample_lines(source, _BYTES_PER_SOURCE))
        (ids,) = tokenizer.encode_all([text])
        if not len(ids):
            continue
        per_token, fallback = len(text) / len(ids), float(is_fallback[ids].mean())
        rows.append([source.name, len(text), len(ids), per_token, fallback])
        log.info(
            f"{source.name}: {per_token:.2f} characters per token, {fallback:.2%} byte fallback"
        )
        if before:
            old = len(before.encode(text))
            rows[-1] += [old, old / len(text), len(ids) / len(text)]
            log.info(
                f"{source.name}: {len(ids):,} tokens, where there were {old:,} before extension"
            )
        if unknown := int(np.count_nonzero(ids == tokenizer.unknown_id)):
            log.warning(
                f"{source.name}: {unknown / len(ids):.2%} of tokens are the unknown token, and "
                "their text is lost. A tokenizer with byte fallback would keep it."
            )
    columns = _COLUMNS + (_EXTENSION_COLUMNS if before else [])
    with atomic_path(artifact.path / COMPRESSION_FILE) as draft:
        pd.DataFrame(rows, columns=columns).to_csv(draft, index=False)
    artifact.finish(tokenizer_checksum=tokenizer.checksum)


def compression_table(folder: Path) -> pd.DataFrame:
    """One row for each text source: characters per token and byte-fallback share."""
    return pd.read_csv(folder / COMPRESSION_FILE, dtype={"source": str}, keep_default_na=False)
