import logging
import os
import re
import subprocess
import sys

import pytest
from hypothesis import given
from sentencepiece import SentencePieceProcessor

from fugaku_llm.config.tokenizer import TokenizerSettings
from fugaku_llm.errors import UserError
from fugaku_llm.tokenizer.train import train_tokenizer
from tests.conftest import REPOSITORY
from tests.shards.tiny import prose, tiny_tokenizer
from tests.tokenizer.support import (
    HARD_TEXTS,
    any_text,
    bilingual,
    kanji_text,
    logged,
    text_source,
)


@pytest.fixture(scope="module")
def tokenizer():
    return tiny_tokenizer(bilingual())


def train(folder, texts, **settings):
    return train_tokenizer(TokenizerSettings(**settings), [text_source(folder, "text", texts)])


@pytest.mark.parametrize("text", HARD_TEXTS)
def test_plain_sentencepiece_gives_hard_texts_back_exactly(tokenizer, text):
    processor = SentencePieceProcessor(model_proto=tokenizer.model)
    ids = processor.encode(text)
    assert processor.decode(ids) == text
    assert ids == tokenizer.encode(text)


@given(any_text)
def test_any_text_comes_back_and_gives_no_special_token(tokenizer, text):
    ids = tokenizer.encode(text)
    assert tokenizer.decode([*ids, tokenizer.eos_id]) == text
    assert not {0, 1, 2} & set(ids)
    assert tokenizer.piece_bytes()[ids].sum() == len(text.encode()) + tokenizer.prefix_bytes


def test_training_on_hard_texts_keeps_them_whole(tmp_path):
    tokenizer = train(tmp_path, [*bilingual(), *HARD_TEXTS * 20], vocab_size=500)
    assert [tokenizer.decode(tokenizer.encode(text)) for text in HARD_TEXTS] == HARD_TEXTS


@pytest.mark.parametrize("text", ["a", " ", "\n\n", "\u2581", "12345", "]^-\\"])
def test_the_least_corpus_still_gives_a_tokenizer(tmp_path, text):
    tokenizer = train(tmp_path, [text])
    assert tokenizer.decode(tokenizer.encode(f"{text}東京")) == f"{text}東京"


def test_the_vocabulary_has_the_size_asked_for_and_learns_words(tmp_path):
    with logged() as warnings:
        tokenizer = train(tmp_path, bilingual(), vocab_size=345)
    assert (tokenizer.vocab_size, warnings) == (345, [])
    assert len(tokenizer.encode(" mountain")) == 1


def test_digits_are_single_tokens(tmp_path):
    assert len(train(tmp_path, [f"in 2024 {text}" for text in prose()]).encode("2024")) == 4


def test_too_large_a_vocabulary_shrinks_and_names_the_key(tmp_path):
    with logged() as warnings:
        tokenizer = train(tmp_path, bilingual(), vocab_size=50_000)
    (warning,) = warnings
    assert tokenizer.vocab_size < 5000
    assert "tokenizer.vocab_size" in warning
    assert f"{tokenizer.vocab_size:,} pieces" in warning


def test_too_small_a_vocabulary_states_a_minimum_and_a_coverage_that_both_work(tmp_path):
    texts = [kanji_text(500, 900, seed) for seed in range(20)]
    with pytest.raises(UserError, match=r"tokenizer\.vocab_size: 1,000 is too small") as raised:
        train(tmp_path, texts, vocab_size=1000)
    minimum = int(re.search(r"minimum of ([\d,]+)", str(raised.value))[1].replace(",", ""))
    coverage = re.search(r"tokenizer.character_coverage to about ([\d.]+)", str(raised.value))[1]
    assert train(tmp_path, texts, vocab_size=minimum).vocab_size == minimum
    with pytest.raises(UserError):
        train(tmp_path, texts, vocab_size=minimum - 1)
    smaller = train(tmp_path, texts, vocab_size=1000, character_coverage=coverage)
    assert smaller.vocab_size <= 1000
    assert smaller.decode(smaller.encode(texts[0])) == texts[0]


def test_a_thousand_pieces_are_too_few_for_aozora(tmp_path, real_data):
    texts = [path.read_text("cp932") for path in sorted(real_data.glob("ja/aozora/000119/*.txt"))]
    with pytest.raises(UserError, match=r"character_coverage 0.9995 needs a minimum of [23],\d+"):
        train(tmp_path, texts, vocab_size=1000)


def test_long_lines_are_learnt_from_and_the_bytes_used_are_reported(tmp_path):
    texts = [kanji_text(1500, 40, seed) + "龍宮城" * 20 for seed in range(6)]
    with logged(logging.INFO) as messages:
        tokenizer = train(tmp_path, texts, vocab_size=400)
    assert len(tokenizer.encode("龍宮城" * 20)) <= 20
    assert "28,080 of 28,080 bytes" in messages[0]


def test_a_sample_too_small_for_a_line_names_the_key(tmp_path):
    with pytest.raises(UserError, match=r"tokenizer\.sample_bytes"):
        train(tmp_path, prose(), sample_bytes=3)


def test_another_process_on_one_core_trains_the_same_bytes(tokenizer):
    script = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
        "from tests.shards.tiny import prose, tiny_tokenizer;"
        "print(tiny_tokenizer(prose('en') + prose('ja')).checksum)"
    )
    environment = {**os.environ, "PYTHONHASHSEED": "7", "OMP_NUM_THREADS": "1"}
    printed = subprocess.check_output(
        [sys.executable, "-c", script], cwd=REPOSITORY, env=environment, text=True
    )
    assert printed.strip() == tokenizer.checksum
