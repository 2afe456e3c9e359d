"""The text behind a run, whether it came through the corpus or as ready-made shards."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from fugaku_llm.corpus.readers import Options, kinds, read_file
from fugaku_llm.corpus.records import CleanSource
from fugaku_llm.corpus.sources.search import find_files
from fugaku_llm.corpus.stages.normalize import normalize
from fugaku_llm.corpus.table import read_rows
from fugaku_llm.dag.plan import Plan
from fugaku_llm.errors import UserError
from fugaku_llm.shards.mixture import ShardedSource
from fugaku_llm.shards.shard import Shard
from fugaku_llm.store import digest_of, read_json
from fugaku_llm.tokenizer import Tokenizer, load_tokenizer

_TOKENS_AT_ONCE = 1_000_000

Documents = Iterator[tuple[str, str]]
"""Ids and texts."""


@dataclass(frozen=True)
class Text:
    """One file of documents. It reads the same from any working directory."""

    source: str
    digest: str
    """Equal for equal content, which then need be read only once."""
    documents: int
    read: Callable[[], Documents]


def texts_of(plan: Plan, split: str) -> list[Text]:
    """Raises FileNotFoundError if the store has lost some of them."""
    texts = [text for source in plan.corpus.sources for text in _cleaned(source, split)]
    if supplied := {one.name: one.content for one in plan.tokens.sources if one.supplied}:
        tokenizer = load_tokenizer(plan.train.folder.tokenizer)
        for source in map(ShardedSource.model_validate, plan.tokens.mixture.facts()["sources"]):
            for shard in getattr(source, split) if source.name in supplied else []:
                shard.check()
                digest = digest_of([supplied[source.name], shard.prefix.name, tokenizer.checksum])
                placed = shard.model_copy(update={"prefix": shard.prefix.absolute()})
                read = partial(_decoded, placed, tokenizer)
                texts.append(Text(source.name, digest, shard.documents, read))
    return texts


def _cleaned(source: CleanSource, split: str) -> Iterator[Text]:
    for part in range(source.parts):
        record = read_json(source.part_record(part))[split]
        if record["documents"]:
            read = partial(_stored, source.text_file(split, part).resolve(strict=True))
            yield Text(source.name, record["digest"], record["documents"], read)


def _stored(file: Path) -> Documents:
    try:
        yield from ((name, text) for _, name, text in read_rows(file, ("id", "text")))
    except (OSError, ValueError):
        raise UserError(
            f"{file} is damaged. Delete {file.parent}, and run its config again."
        ) from None


def _decoded(shard: Shard, tokenizer: Tokenizer) -> Documents:
    number = 0
    for start in range(0, shard.tokens, _TOKENS_AT_ONCE):
        tokens = shard.read(start, _TOKENS_AT_ONCE)
        ends = np.flatnonzero(tokens == tokenizer.eos_id) + 1
        for offset, document in enumerate(np.split(tokens, ends)):
            if text := tokenizer.decode(document.tolist()):
                yield f"{shard.prefix.name}#{number + offset}", text
        number += len(ends)


def users_documents(pattern: str, text_field: str) -> Documents:
    """Read as a source is, and through `normalize`, so that line ends decide nothing."""
    options = Options(text_field=(text_field,))
    for file in find_files(pattern):
        if format := kinds.choose_format(file.name, None, named=file.named):
            documents = read_file(file.path, file.name, format, options, Counter())
            yield from ((document.id, document.text) for document in normalize(documents))
