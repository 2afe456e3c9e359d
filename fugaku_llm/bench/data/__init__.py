"""Japanese cleaning and near-dedup against datatrove, and sharding against bare SentencePiece."""

import argparse
import json
import logging
import platform
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import chdir
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import get_args

import pandas as pd
from sentencepiece import SentencePieceProcessor

from fugaku_llm.bench.data.text import generate_documents
from fugaku_llm.bench.result import BenchResult
from fugaku_llm.config.run import Settings
from fugaku_llm.config.sources import Format, SourceSettings
from fugaku_llm.config.stages import CorpusSettings
from fugaku_llm.corpus import sources
from fugaku_llm.corpus.clean_text import read_texts
from fugaku_llm.corpus.plan import CleanSource, plan_corpus
from fugaku_llm.corpus.serial import build_corpus
from fugaku_llm.errors import UserError
from fugaku_llm.progress import log
from fugaku_llm.shards.write import write_shard
from fugaku_llm.tokenizer.model_file import SentencePieceTokenizer
from fugaku_llm.tokenizer.sample import split_lines
from fugaku_llm.tokenizer.unigram import learn_pieces
from fugaku_llm.tokenizer.vocabulary import build_tokenizer

_OURS = "fugaku-llm"
_VOCABULARY = 8192
# A shard costs three synced files whatever its size, so sharding is timed on about what a real
# job gets: one part. datatrove would take minutes over that much.
_MOST_COPIES = 10
_TOKENIZER_SAMPLE_BYTES = 1_000_000

# Works in an empty current folder, and returns how many documents it wrote.
Contender = Callable[[], int]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--input", help="Japanese text: a file, folder or glob (default: made up)")
    parser.add_argument("--format", choices=get_args(Format), help="as in a source")
    parser.add_argument("--text-field", default="text", help="as in a source")
    parser.add_argument("--megabytes", type=float, default=3.0, help="how much text to use")
    parser.add_argument("--repeats", type=int, default=2, help="the best time counts")


def run(arguments: argparse.Namespace) -> BenchResult:
    if not 0.1 <= arguments.megabytes <= 1000 or arguments.repeats < 1:
        raise UserError("--megabytes must be between 0.1 and 1000, and --repeats at least 1.")
    if not (find_spec("datatrove") and find_spec("orjson")):
        raise UserError("This suite compares with datatrove: pip install datatrove orjson")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        return _compare(arguments)
    finally:
        log.setLevel(level)


def _compare(arguments: argparse.Namespace) -> BenchResult:
    from fugaku_llm.bench.data.datatrove_peer import cleaners

    path = arguments.input and Path(arguments.input).expanduser().absolute()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        texts = _texts(path, arguments)
        file = _write_jsonl(Path(folder, "clean"), texts)
        cleaning = {_OURS: lambda: _count(_clean(file)), **cleaners(file.parent)}
        rows = _race("clean", cleaning, texts, arguments.repeats)
        copies = texts * min(_MOST_COPIES, max(1, CorpusSettings().part_bytes // _size(texts)))
        corpus = _clean(_write_jsonl(Path(folder, "shard"), copies), stages=())
        sharding = _sharders(_train_tokenizer(texts), corpus, copies, Path(folder))
        rows += _race("shard", sharding, copies, arguments.repeats)
    table = pd.DataFrame(rows)
    facts = {
        "sharding_ratio": round(_ratio(table[table["work"] == "shard"]), 3),
        "input": arguments.input or "generated",
        "machine": platform.machine(),
        "threads": 1,
        "datatrove": version("datatrove"),
        "sentencepiece": version("sentencepiece"),
    }
    return BenchResult(table, _ratio(table[table["work"] == "clean"]), facts=facts)


def _size(texts: list[str]) -> int:
    return sum(len(text.encode()) for text in texts)


def _texts(path: Path | None, arguments: argparse.Namespace) -> list[str]:
    stream: Iterator[str]
    if path:
        keys = {"format": arguments.format, "text_field": arguments.text_field}
        source = SourceSettings.model_validate({"name": "input", "path": str(path), **keys})
        documents = sources.read(source, sources.resolve(source), 0, 1, Counter())
        stream = (document.text for document in documents)
    else:
        stream = generate_documents(seed=0)
    texts, size = [], 0
    for text in stream:
        texts.append(text)
        size += len(text.encode())
        if size >= arguments.megabytes * 1e6:
            break
    if size < 100_000:
        raise UserError(f"{path} holds {size:,} bytes of text. A timing needs 100,000 or more.")
    return texts


def _write_jsonl(folder: Path, texts: list[str]) -> Path:
    folder.mkdir()
    with (folder / "text.jsonl").open("w", encoding="utf-8") as file:
        file.writelines(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in texts)
    return Path(file.name)


def _clean(
    file: Path, stages: tuple[str, ...] = ("normalize", "quality", "near_dedup")
) -> CleanSource:
    source = {"name": "input", "path": str(file), "language": "ja"}
    config = {"name": "bench", "sources": [source], "stages": stages}
    plan = plan_corpus(Settings.model_validate({**config, "corpus": {"heldout_share": 0}}))
    build_corpus(plan)
    return plan.sources[0]


def _count(corpus: CleanSource) -> int:
    return int(corpus.artifact.facts()["train"]["documents"])


def _train_tokenizer(texts: list[str]) -> SentencePieceTokenizer:
    lines = [line for text in texts for line in split_lines(text)]
    sample = lines[:: max(1, _size(texts) // _TOKENIZER_SAMPLE_BYTES)]
    return build_tokenizer(learn_pieces(sample, _VOCABULARY, 0.9995))


def _sharders(
    tokenizer: SentencePieceTokenizer, corpus: CleanSource, texts: list[str], home: Path
) -> dict[str, Contender]:
    """Ours reads Parquet and writes .bin and .idx. The peers only encode strings in memory."""
    bare = SentencePieceProcessor(model_proto=tokenizer.model)

    def ours() -> int:
        prefix = Path("train").absolute()
        with chdir(home):
            shard = write_shard(tokenizer, read_texts(corpus, "train"), prefix)
        return shard.documents if shard else 0

    def peer(encode: Callable) -> int:
        return len(encode(texts, num_threads=1))

    return {
        _OURS: ours,
        "SentencePiece, to lists": partial(peer, bare.encode),
        "SentencePiece, to arrays": partial(peer, bare.encode_as_numpy),
    }


def _race(
    work: str, contenders: dict[str, Contender], texts: list[str], repeats: int
) -> list[dict]:
    """Contenders take turns, so that a busy moment does not fall on one alone."""
    best = dict.fromkeys(contenders, float("inf"))
    kept = {}
    for _ in range(repeats):
        for name, contender in contenders.items():
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                start = time.perf_counter()
                kept[name] = contender()
                best[name] = min(best[name], time.perf_counter() - start)
    megabytes = _size(texts) / 1e6
    return [
        {"work": work, "by": name, "mb": megabytes, "seconds": seconds}
        | {"mb_per_s": megabytes / seconds, "kept": kept[name]}
        for name, seconds in best.items()
    ]


def _ratio(rows: pd.DataFrame) -> float:
    rates = rows.set_index("by")["mb_per_s"]
    return float(rates[_OURS] / rates.drop(_OURS).max())
