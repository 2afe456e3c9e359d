"""Gopher's rules and near-dedup against datatrove, and sharding against bare SentencePiece."""

import argparse
import json
import logging
import platform
import re
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import get_args

import pandas as pd
from sentencepiece import SentencePieceProcessor

from fugaku_llm.bench.data.text import Page, english_pages, japanese_pages
from fugaku_llm.bench.result import BenchResult
from fugaku_llm.config.run import Settings
from fugaku_llm.config.sources import Format, SourceSettings
from fugaku_llm.config.stages import CorpusSettings
from fugaku_llm.corpus import sources
from fugaku_llm.corpus.clean_text import part_file, read_encoded
from fugaku_llm.corpus.plan import CleanSource, plan_corpus
from fugaku_llm.corpus.serial import build_corpus
from fugaku_llm.corpus.table import read_rows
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

# Works in an empty current folder, and returns the positions of the documents that it wrote.
Contender = Callable[[], Sequence[int]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--input", help="a file, folder or glob to deduplicate and shard (default: made up)"
    )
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
    from fugaku_llm.bench.data import datatrove_peer

    path = arguments.input and Path(arguments.input).expanduser().absolute()
    pages = _enough(_read(path, arguments) if path else japanese_pages(0), arguments.megabytes)
    if (size := _size(texts := [text for text, _ in pages])) < 100_000:
        raise UserError(f"{path} holds {size:,} bytes of text. A timing needs 100,000 or more.")
    # Swallow's rules for Japanese have no counterpart there.
    stages = {"quality": _enough(english_pages(0), arguments.megabytes), "near_dedup": pages}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        rows = []
        for stage, own in stages.items():
            file = _write_jsonl(Path(folder, stage), [text for text, _ in own])
            cleaning: dict[str, Contender] = {
                _OURS: partial(_kept, file, stage),
                "datatrove": partial(getattr(datatrove_peer, stage), file.parent),
            }
            planted = stage == "quality" or not path
            rows += _race(stage, cleaning, own, arguments.repeats, planted=planted)
        copies = min(_MOST_COPIES, max(1, CorpusSettings().part_bytes // size))
        corpus = _clean(_write_jsonl(Path(folder, "shard"), texts * copies))
        sharding = _sharders(_train_tokenizer(texts), corpus, texts * copies, Path(folder))
        rows += _race("shard", sharding, pages * copies, arguments.repeats, planted=False)
    table = pd.DataFrame(rows)
    both = table[table["work"] != "shard"].drop(columns="work").groupby("by", sort=False).sum()
    table = pd.concat([both.reset_index().assign(work="clean"), table])[table.columns]
    table.insert(4, "mb_per_s", table.mb / table.seconds)
    facts = {
        **{f"{stage}_ratio": round(_ratio(table, stage), 3) for stage in stages},
        "sharding_ratio": round(_ratio(table, "shard"), 3),
        "input": arguments.input or "generated",
        "machine": platform.machine(),
        "threads": 1,
        "datatrove": version("datatrove"),
        "sentencepiece": version("sentencepiece"),
    }
    return BenchResult(table, _ratio(table, "clean"), facts=facts)


def _size(texts: list[str]) -> int:
    return sum(len(text.encode()) for text in texts)


def _read(path: Path, arguments: argparse.Namespace) -> Iterator[Page]:
    keys = {"format": arguments.format, "text_field": arguments.text_field}
    source = SourceSettings.model_validate({"name": "input", "path": str(path), **keys})
    documents = sources.read(source, sources.resolve(source), 0, 1, Counter())
    return ((document.text, number) for number, document in enumerate(documents))


def _enough(pages: Iterator[Page], megabytes: float) -> list[Page]:
    taken, size = [], 0
    for page in pages:
        taken.append(page)
        if (size := size + len(page[0].encode())) >= megabytes * 1e6:
            break
    return taken


def _write_jsonl(folder: Path, texts: list[str]) -> Path:
    folder.mkdir()
    with (folder / "text.jsonl").open("w", encoding="utf-8") as file:
        file.writelines(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in texts)
    return Path(file.name)


def _clean(file: Path, *stages: str) -> CleanSource:
    source = {"name": "input", "path": str(file), "language": "en"}
    config = {"name": "bench", "sources": [source], "stages": stages}
    plan = plan_corpus(Settings.model_validate({**config, "corpus": {"heldout_share": 0}}))
    build_corpus(plan)
    return plan.sources[0]


def _kept(file: Path, stage: str) -> list[int]:
    corpus = _clean(file, stage)
    files = filter(None, (part_file(corpus, "train", part) for part in range(corpus.parts)))
    names = (name for each in files for _, name in read_rows(each, ["id"]))
    return [int(re.split("[:@]", name)[-1]) - 1 for name in names]


def _train_tokenizer(texts: list[str]) -> SentencePieceTokenizer:
    lines = [line for text in texts for line in split_lines(text)]
    sample = lines[:: max(1, _size(texts) // _TOKENIZER_SAMPLE_BYTES)]
    return build_tokenizer(learn_pieces(sample, _VOCABULARY, 0.9995))


def _sharders(
    tokenizer: SentencePieceTokenizer, corpus: CleanSource, texts: list[str], home: Path
) -> dict[str, Contender]:
    """Ours reads Parquet and writes .bin and .idx. The peers only encode strings in memory."""
    bare = SentencePieceProcessor(model_proto=tokenizer.model)

    def ours() -> range:
        prefix = Path("train").absolute()
        with chdir(home):
            shard = write_shard(tokenizer, read_encoded(corpus, "train"), prefix)
        return range(shard.documents if shard else 0)

    def peer(encode: Callable) -> range:
        return range(len(encode(texts, num_threads=1)))

    return {
        _OURS: ours,
        "SentencePiece, to lists": partial(peer, bare.encode),
        "SentencePiece, to arrays": partial(peer, bare.encode_as_numpy),
        "SentencePiece, one by one": lambda: range(len([*map(bare.encode_as_numpy, texts)])),
    }


def _race(
    work: str, contenders: dict[str, Contender], pages: list[Page], repeats: int, *, planted: bool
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
            if planted:
                check_kept(f"{name}'s {work}", pages, kept[name])
    megabytes = _size([text for text, _ in pages]) / 1e6
    return [
        {"work": work, "by": name, "mb": megabytes, "seconds": seconds, "kept": len(kept[name])}
        for name, seconds in best.items()
    ]


def check_kept(who: str, pages: list[Page], kept: Sequence[int]) -> None:
    """One of each sound page and its copies must stay, and nothing else."""
    sound = Counter[int | None]({number for _, number in pages if number is not None})
    if (found := Counter(pages[position][1] for position in kept)) != sound:
        raise UserError(
            f"{who} kept {(found - sound).total()} planted pages and lost "
            f"{(sound - found).total()} sound ones, so the sides have not done the same work."
        )


def _ratio(table: pd.DataFrame, work: str) -> float:
    rates = table[table["work"] == work].set_index("by")["mb_per_s"]
    return float(rates[_OURS] / rates.drop(_OURS).max())
