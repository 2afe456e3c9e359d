"""How far each source's held-out tokens can be trusted: how varied they are, and how new."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import compress
from typing import Any

import numpy as np

from fugaku_llm.corpus.hashing import Needles, ngram_hashes
from fugaku_llm.errors import UserError
from fugaku_llm.progress import Progress
from fugaku_llm.shards.mixture import Mixture
from fugaku_llm.shards.stream import TokenStream
from fugaku_llm.store import STORE, digest_of, read_json, write_json

RUN_TOKENS = 20
_MOST_TOKENS = 1 << 22
_READ_TOKENS, _HASHED_TOKENS = 1 << 22, 1 << 16

Facts = dict[str, dict[str, Any]]


def describe_heldout(mixture: Mixture, samples: int, threads: int) -> Facts:
    """By source: its `documents`, the share of the `largest`, and the `overlap` with training.

    That is the share of its tokens which lie in a run of twenty that also stands in a source on
    which the run of `samples` draws. It takes a pass over their shards, so runs share the answer.
    """
    drawn = [bool(samples and share) for share in mixture.shares(samples)]
    note = STORE / "overlaps" / f"{digest_of([mixture.name, drawn])}.json"
    with suppress(UserError, OSError, KeyError):
        return dict(read_json(note)["sources"])
    streams = {name: s for name in mixture.source_names if (s := mixture.heldout(name))}
    tokens = {name: stream.read(0, _MOST_TOKENS) for name, stream in streams.items()}
    runs = {name: _runs(ids) for name, ids in tokens.items()}
    needles = Needles(np.concatenate([np.empty(0, np.uint64), *runs.values()]))
    trained = _found_in(list(compress(mixture.streams, drawn)), needles, threads)
    facts = {}
    for name, ids in tokens.items():
        starts = trained[needles.hashes.searchsorted(runs[name])]
        covered = np.convolve(starts, np.ones(RUN_TOKENS, bool)).sum() if len(starts) else 0
        edges = [0, *np.flatnonzero(ids == mixture.eos_id) + 1, len(ids)]
        facts[name] = {
            "documents": streams[name].documents,
            "largest": float(np.diff(edges).max() / len(streams[name])),
            "overlap": float(covered / len(ids)),
        }
    write_json(note, {"sources": facts})
    return facts


def _runs(ids: np.ndarray) -> np.ndarray:
    return ngram_hashes(ids.view(np.uint64), RUN_TOKENS)


def _found_in(streams: list[TokenStream], needles: Needles, threads: int) -> np.ndarray:
    found = np.zeros(len(needles.hashes), bool)

    def search(stream: TokenStream, start: int) -> None:
        ids = stream.read(start, _READ_TOKENS + RUN_TOKENS - 1)
        for at in range(0, len(ids), _HASHED_TOKENS):
            runs = _runs(ids[at : at + _HASHED_TOKENS + RUN_TOKENS - 1])
            found[needles.find(runs)[1]] = True

    pieces = [(s, at) for s in streams if len(found) for at in range(0, len(s), _READ_TOKENS)]
    with ThreadPoolExecutor(threads) as pool, Progress("overlap", len(pieces), "piece") as progress:
        for _ in pool.map(lambda piece: search(*piece), pieces):
            progress.advance()
    return found
