"""Chooses the common text, scores every model on it, and keeps the result."""

import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

import pandas as pd

from fugaku_llm.errors import UserError
from fugaku_llm.report.compare.leaks import SEEN, find_leaks
from fugaku_llm.report.compare.paired import paired_table
from fugaku_llm.report.compare.passages import sample_passages
from fugaku_llm.report.compare.run import Run
from fugaku_llm.report.compare.texts import Documents
from fugaku_llm.store import Artifact, read_json, write_json
from fugaku_llm.store.atomic import DamagedFile
from fugaku_llm.tokenizer import load_tokenizer

_VERSION = 1
# A passage should about fill the longest context, or that context would be of no use.
_BYTES_PER_POSITION = 4
_LEAST_PASSAGE_BYTES = 1024
_UNSPELT = "changed by a tokenizer"


@dataclass(frozen=True)
class CommonText:
    table: pd.DataFrame
    """Empty if no text is left."""
    left_out: dict[str, int]
    """Bytes, by reason."""
    unscored: list[str]
    """Sources of which nothing is left."""
    mostly_seen: bool
    """Whether the runs trained on more of the held-out text than is left."""


def score_common_text(
    runs: dict[str, Run], own_text: Documents | None, most_bytes: int, threads: int
) -> CommonText:
    context = max(run.architecture.context for run in runs.values())
    size = max(_LEAST_PASSAGE_BYTES, _BYTES_PER_POSITION * context)
    offers = _heldout(runs) if own_text is None else {"your text": {"": own_text}}
    passages = sample_passages(offers, size, most_bytes)
    if own_text is not None and passages.empty:
        raise UserError("--text holds no text. Name a file, a folder or a glob of documents.")
    sources = {name for run in runs.values() for name in run.settings["sources"]}
    if own_text is not None:
        sources = set(offers)
    reasons, nats = _remembered(list(runs.values()), passages, threads)
    passages["reason"] = reasons
    kept, lost = passages[passages.reason == ""], passages[passages.reason != ""]
    bits = pd.DataFrame(dict(zip(runs, nats, strict=True)), index=kept.index) / math.log(2)
    seen = lost["bytes"][lost.reason == SEEN].sum()
    return CommonText(
        table=paired_table(kept, bits),
        left_out={why: int(size) for why, size in lost.groupby("reason")["bytes"].sum().items()},
        unscored=sorted(sources - set(kept.source)),
        mostly_seen=own_text is None and seen > kept["bytes"].sum(),
    )


def _heldout(runs: dict[str, Run]) -> dict[str, dict[str, Documents]]:
    offers: dict[str, dict[str, Documents]] = defaultdict(dict)
    for label, run in runs.items():
        for source in {text.source for text in run.heldout}:
            files = [text.read() for text in run.heldout if text.source == source]
            offers[source][label] = chain.from_iterable(files)
    return offers


def _remembered(
    runs: list[Run], passages: pd.DataFrame, threads: int
) -> tuple[list[str], list[list[float]]]:
    artifact = Artifact.of(
        "comparison",
        _VERSION,
        passages=passages[["document", "text"]].to_numpy().tolist(),
        models=[[run.model.name, (run.model / "manifest.json").stat().st_mtime_ns] for run in runs],
        training=sorted({text.digest for run in runs for text in run.trained_on}),
    )
    file = runs[0].project / artifact.manifest
    with suppress(FileNotFoundError, DamagedFile):
        known = read_json(file)
        return known["reasons"], known["nats"]
    reasons = _reasons(runs, passages, threads) if len(passages) else []
    texts = [text for text, reason in zip(passages.text, reasons, strict=True) if not reason]
    nats = [_score(run, texts, threads) if texts else [] for run in runs]
    with suppress(OSError):  # A colleague's project may be read-only.
        write_json(file, {"reasons": reasons, "nats": nats})
    return reasons, nats


def _reasons(runs: list[Run], passages: pd.DataFrame, threads: int) -> list[str]:
    reasons = find_leaks(passages, (text for run in runs for text in run.trained_on), threads)
    # An unknown token, or a dropped line end, costs fewer bits than the text that it hides.
    for run in runs:
        tokenizer = load_tokenizer(run.model)
        spelt = [tokenizer.decode(tokenizer.encode(text)) for text in passages.text]
        reasons[(passages.text != spelt) & (reasons == "")] = _UNSPELT
    return list(reasons)


def _score(run: Run, texts: list[str], threads: int) -> list[float]:
    import torch  # A remembered comparison needs none of this.

    from fugaku_llm.evaluate.heldout import text_nats
    from fugaku_llm.evaluate.tuned_model import load_scorer

    torch.set_num_threads(threads)
    model, tokenizer = load_scorer(run.model, threads), load_tokenizer(run.model)
    nats = text_nats(model, tokenizer, texts, f"score {run.name}")
    if not all(map(math.isfinite, nats)):
        raise UserError(f"The model of '{run.name}' gives no finite loss. Its training diverged.")
    return nats
