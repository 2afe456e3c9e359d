"""Builds small corpora in this process, and reads them back as a user would."""

import json
import logging
import random
from contextlib import contextmanager
from pathlib import Path

import pyarrow.parquet as pq

from fugaku_llm import Document
from fugaku_llm.config.run import Settings
from fugaku_llm.corpus.plan import plan_corpus
from fugaku_llm.corpus.serial import build_corpus
from fugaku_llm.progress import log

KANA = [chr(code) for code in range(ord("あ"), ord("ん"))]
KANJI = [chr(code) for code in range(0x4E00, 0x4E00 + 1500)]


def japanese(seed, sentences=12):
    """Random text with the make-up of Japanese prose."""
    rng = random.Random(seed)
    return "".join(
        "".join(rng.choice(rng.choice([KANA, KANJI])) for _ in range(rng.randint(30, 50))) + "。"
        for _ in range(sentences)
    )


def english(seed, sentences=12, end=". "):
    rng = random.Random(seed)

    def word():
        return "".join(rng.choices("abcdefghijklmnop", k=rng.randint(3, 8)))

    return "".join(
        f"The {word()} {word()} of {word()} {word()} and {word()} {word()}{end}"
        for _ in range(sentences)
    )


def source(name, texts, **keys):
    lines = [json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in texts]
    Path(f"{name}.jsonl").write_text("".join(lines), encoding="utf-8")
    return {"name": name, "path": f"{name}.jsonl", **keys}


def plan(sources, stages=(), evaluate=None, **corpus):
    config = {"name": "test", "sources": sources, "stages": stages, "corpus": corpus}
    return plan_corpus(Settings.model_validate({**config, "evaluate": evaluate or {}}))


def build(sources, stages=(), **keys):
    planned = plan(sources, stages, **keys)
    build_corpus(planned)
    return planned


def rows(planned, name, split="*"):
    """What a user finds under results/, read with plain PyArrow."""
    files = [file for link, file in planned.links().items() if link.startswith(f"corpus/{name}/")]
    tables = [pq.ParquetFile(file).read() for file in files if file.match(f"{split}-*")]
    return [row for table in tables for row in table.to_pylist()]


def texts(planned, name, split="*"):
    return [row["text"] for row in rows(planned, name, split)]


def tallies(planned, name):
    return next(one for one in planned.sources if one.name == name).artifact.facts()["stages"]


@contextmanager
def warnings():
    """Collects the messages of our warnings."""
    found = []
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: found.append(record.getMessage())
    log.addHandler(handler)
    try:
        yield found
    finally:
        log.removeHandler(handler)


def outcome(stage, text, **options):
    """The text that a built-in stage yields, or "dropped: " and its reason."""
    reasons = []
    kept = stage([Document("id", text)], on_drop=lambda _, why: reasons.append(why), **options)
    [result] = [document.text for document in kept] + [f"dropped: {why}" for why in reasons]
    return result
