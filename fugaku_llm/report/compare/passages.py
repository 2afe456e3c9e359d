"""Cuts the candidate documents into passages, and samples them."""

from collections.abc import Mapping

import pandas as pd
from xxhash import xxh3_64_intdigest

from fugaku_llm.corpus.passages import cut
from fugaku_llm.report.compare.texts import Documents

_COLUMNS = ["source", "document", "text", "bytes", "held_out_by"]


def sample_passages(
    sources: Mapping[str, Mapping[str, Documents]], size: int, most_bytes: int
) -> pd.DataFrame:
    """Up to `most_bytes` of each source, from the documents that each run offers for it.

    The choice goes by a hash of the text, so it favours no run and ignores their order.
    """
    chosen: dict[str, tuple[str, str, set[str]]] = {}
    for source, offers in sorted(sources.items()):
        found: dict[str, tuple[str, str, set[str]]] = {}
        for run, documents in sorted(offers.items()):
            for name, document in documents:
                for text in cut(document, size):
                    # A text that is already chosen under another source's name stays there.
                    *_, runs = chosen.get(text) or found.setdefault(text, (source, name, set()))
                    runs.add(run)
        taken = 0
        for text in sorted(found, key=lambda text: xxh3_64_intdigest(text.encode())):
            if taken >= most_bytes:
                break
            chosen[text] = found[text]
            taken += len(text.encode())
    rows = [
        (source, f"{source}/{name}", text, len(text.encode()), tuple(sorted(runs)))
        for text, (source, name, runs) in chosen.items()
    ]
    return pd.DataFrame(rows, columns=_COLUMNS)
