"""The way of each source through its stages, as a table."""

import pandas as pd

from fugaku_llm.corpus.records import CorpusPlan
from fugaku_llm.corpus.tally import describe_reasons

_COLUMNS = ["source", "stage", "documents_in", "documents_out", "bytes_out", "dropped"]


def funnel(plan: CorpusPlan) -> pd.DataFrame:
    """One row per source and stage, "read" first. `dropped` lists the reasons with their counts."""
    rows = [
        {**tally, "source": source.name, "dropped": describe_reasons(tally["dropped"])}
        for source in plan.sources
        for tally in source.artifact.facts()["stages"]
    ]
    return pd.DataFrame(rows, columns=_COLUMNS)
