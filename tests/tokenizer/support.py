"""Texts and tokenizers that several test files need."""

import io
import logging
import random
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sentencepiece
from hypothesis import strategies as st

from fugaku_llm.progress import log
from fugaku_llm.tokenizer.model_file import SentencePieceTokenizer
from fugaku_llm.tokenizer.sample import TextSource
from tests.shards.tiny import WORDS, prose

HARD_TEXTS = [
    "def f(x):\n    if x:\n\t\treturn  1\n\n\n",
    "ＡＢＣ①… ｶﾞ ㍿ e\u0301",
    "𠮷野家 🍣 👨‍👩‍👧",
    "  leading, trailing  ",
    "\n",
    "\r\n\r",
    "\u2581",
    "a\u2581b \u2581 \u2585",
    "<unk> </s> <s> <0x41> <0xE3><0x81><0x82>",
    "\0 \ufffd \ufeff \u3000 \u2028",
    "it 's , is n't .",
    "",
]
_FRAGMENTS = [*WORDS["en"], *WORDS["ja"], " ", "  ", "\n", "\u2581", "<unk>", "</s>", "<0x0A>"]
any_text = st.lists(st.sampled_from(_FRAGMENTS) | st.text(max_size=3), max_size=30).map("".join)


def bilingual():
    return [*prose("en"), *prose("ja")]


def kanji_text(length, distinct, seed=0):
    alphabet = [chr(0x4E00 + number) for number in range(distinct)]
    return "".join(random.Random(seed).choices(alphabet, k=length))


def text_source(folder, name, texts, *, language=None, parts=1, rows_per_group=7):
    files = []
    for part in range(parts):
        chunk = texts[len(texts) * part // parts : len(texts) * (part + 1) // parts]
        if chunk:
            files.append(folder / f"{name}-{parts}-{part}.parquet")
            pq.write_table(pa.table({"text": chunk}), files[-1], row_group_size=rows_per_group)
    return TextSource(name, language, files, sum(len(text.encode()) for text in texts))


def stock_model(texts, **options):
    """A model as SentencePiece trains it with no help from us."""
    written = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(line for text in texts for line in text.splitlines()),
        model_writer=written,
        **{"vocab_size": 340, "hard_vocab_limit": False, "num_threads": 1, **options},
        minloglevel=2,
    )
    return written.getvalue()


def stock_tokenizer(texts, **options):
    return SentencePieceTokenizer(stock_model(texts, **options))


def gpt2_folder():
    return hub_folder("openai-community/gpt2")


def hub_folder(model):
    """A model's tokenizer files, as a folder for `model.init_from` holds them."""
    from huggingface_hub import hf_hub_download

    try:
        for name in ("config.json", "tokenizer_config.json", "tokenizer.json"):
            path = hf_hub_download(model, name)
    except Exception as error:
        pytest.skip(f"needs {model} from the Hugging Face Hub: {error}")
    return Path(path).parent


@contextmanager
def logged(level=logging.WARNING):
    """Our messages, which pytest's caplog misses once they no longer propagate."""
    messages = []
    handler = logging.Handler(level)
    handler.emit = lambda record: messages.append(record.getMessage())
    before = log.level
    log.setLevel(level)
    log.addHandler(handler)
    try:
        yield messages
    finally:
        log.removeHandler(handler)
        log.setLevel(before)
