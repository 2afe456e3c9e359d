import math
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fugaku_llm.config.tokenizer import TokenizerSettings
from fugaku_llm.tokenizer.lattice import Lattice, reestimate
from fugaku_llm.tokenizer.merge import merge_languages
from fugaku_llm.tokenizer.train import train_tokenizer
from fugaku_llm.tokenizer.unigram import learn_pieces
from tests.shards.tiny import prose
from tests.tokenizer.support import HARD_TEXTS, text_source


def segmentations(text, pieces):
    if not text:
        yield []
    elif text[0] not in pieces:
        yield from segmentations(text[1:], pieces)
    for piece in pieces:
        if text.startswith(piece):
            yield from ([piece, *rest] for rest in segmentations(text[len(piece) :], pieces))


@given(
    st.sets(st.text("ab𠮷", min_size=2, max_size=4), max_size=12),
    st.lists(st.text("ab𠮷?\0", min_size=1, max_size=9), min_size=1, max_size=4),
    st.integers(0, 99),
)
def test_expected_counts_equal_a_sum_over_every_segmentation(longer, lines, seed):
    pieces = ["a", "b", "𠮷", *sorted(longer)]
    rng = random.Random(seed)
    scores = {piece: -8 * rng.random() for piece in pieces}
    expected = dict.fromkeys(pieces, 0.0)
    for line in lines:
        paths = list(segmentations(line, pieces))
        chances = [math.exp(sum(scores[piece] for piece in path)) for path in paths]
        for path, chance in zip(paths, chances, strict=True):
            for piece in path:
                expected[piece] += chance / sum(chances)
    counts = Lattice(pieces).expected_counts(lines, np.array(list(scores.values())))
    assert counts == pytest.approx(list(expected.values()))


def test_reestimation_prunes_nothing_and_favours_what_occurs():
    scores = reestimate(["a", "ab", "b", "ba"], ["ab ab ab"] * 50, epochs=2)
    assert sum(map(math.exp, scores.values())) == pytest.approx(1)
    assert scores["ab"] > scores["a"] > scores["ba"] > -20


def test_the_merged_vocabulary_is_the_union_scored_on_all_text():
    english, code = prose("en"), ["for item in items: yield item", "while items: break"] * 30
    sample = {"en": english, "code": code, None: ["yield " * 50] * 100}
    scores = merge_languages(sample, {"en": 330, "code": 315}, 1.0)
    separate = learn_pieces(english, 330, 1.0).keys() | learn_pieces(code, 315, 1.0).keys()
    assert scores.keys() == separate
    assert scores["y"] > scores["w"]


def test_japanese_pieces_stay_within_words():
    lines = [f"{who}は東京の学校に{verb}。" for who in "猫犬私" for verb in ("行く", "来る")] * 20
    assert any(len(piece) > 2 for piece in learn_pieces(lines, 330, 1.0))
    pieces = merge_languages({"ja": lines}, {"ja": 330}, 1.0)
    assert {piece for piece in pieces if len(piece) > 1} <= {"東京", "学校", "行く", "来る"}
    assert "東京" in pieces


def test_a_merged_tokenizer_is_lossless(tmp_path):
    sources = [
        text_source(tmp_path, tag, [*prose(tag), *HARD_TEXTS], language=tag) for tag in ("ja", "en")
    ]
    tokenizer = train_tokenizer(TokenizerSettings(per_language={"ja": 400, "en": 400}), sources)
    assert [tokenizer.decode(tokenizer.encode(text)) for text in HARD_TEXTS] == HARD_TEXTS
    assert len(tokenizer.encode(" mountain")) == len(tokenizer.encode("東京")) == 1
