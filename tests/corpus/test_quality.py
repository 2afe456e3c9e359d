import random
from collections import Counter
from pathlib import Path

import pytest

from fugaku_llm.config.quality import JapaneseRules
from fugaku_llm.corpus.hashing import code_points
from fugaku_llm.corpus.stages.quality import quality
from fugaku_llm.corpus.stages.quality.japanese import _repeats_phrases
from tests.corpus.harness import (
    KANA,
    KANJI,
    build,
    english,
    japanese,
    outcome,
    plan,
    source,
    tallies,
)

PROSE = japanese(0)
CODE = Path(random.__file__).read_text(encoding="utf-8")
KATAKANA = {ord(letter): ord(letter) + 0x60 for letter in KANA if letter != "を"}


CASES = [
    ("ja", PROSE, None),
    ("ja", japanese(1, 3000), None),
    ("ja", PROSE.replace("。", "。\n×\n"), None),
    ("ja", PROSE.translate(KATAKANA).replace("。", "ヲ見タ。"), None),
    ("ja", japanese(0, 3) + PROSE[:25] + "。", None),
    ("ja", PROSE[:60], "too short"),
    ("ja", PROSE + english(0, 20), "little Japanese"),
    ("ja", "".join(KANJI[:400]), "little hiragana"),
    ("ja", PROSE + "".join(random.Random(0).choices("アイウエオカキ", k=550)), "much katakana"),
    ("ja", "\n".join(PROSE[i : i + 6] for i in range(0, 400, 6)), "short sentences"),
    ("ja", PROSE.replace("。", "、"), "long sentences"),
    ("ja", PROSE.replace("。", "…\n"), "ellipses"),
    ("ja", PROSE + "\n今すぐこちらから会員登録をお願いします" * 12, "repeated lines"),
    ("ja", PROSE * 2, "repeated sentences"),
    ("ja", "".join(f"{kanji}の{'激安の通販' * 6}。" for kanji in KANJI[:20]), "repeated phrases"),
    ("en", english(0), None),
    ("en", english(1, 14_000), None),
    ("en", english(0, 3), "too short"),
    ("en", "a b c d " * 20, "odd word length"),
    ("en", english(0, end=" #tag #tag "), "many symbols"),
    ("en", "• " + english(0, end="\n• "), "bullets"),
    ("en", "...\n".join(english(n, 3) for n in range(6)), "ellipses"),
    ("en", english(0, end=" 1234 5678 9012 "), "few alphabetic words"),
    (
        "en",
        english(0).replace("The", "Der").replace(" of", " vom").replace(" and", " und"),
        "few stop words",
    ),
    ("en", english(0) + "\nClick here to subscribe" * 9, "repeated lines"),
    ("en", english(0) + "buy cheap " * 30, "repeated phrases"),
    ("en", english(0) + english(0, 4), "repeated phrases"),
    ("code", CODE, None),
    ("code", CODE + "x=1;" * 300, "very long line"),
    ("code", ("x = 1; " * 30 + "\n") * 5, "long lines"),
    ("code", "[{(,)}];\n" * 30, "few letters or digits"),
    (None, PROSE, None),
    (None, PROSE[:60], "too short"),
    (None, english(0, 3), "too short"),
    (None, "def one():\n    return 1\n", None),
    (None, "".join(KANJI[:40]), None),
]


@pytest.mark.parametrize(("rules", "text", "reason"), CASES, ids=range(len(CASES)))
def test_each_rule(rules, text, reason):
    assert outcome(quality, text, rules=rules) == (f"dropped: {reason}" if reason else text)


def test_thresholds_are_configurable():
    assert outcome(quality, PROSE, ja={"min_letters": 1000}) == "dropped: too short"
    assert outcome(quality, english(0), en={"max_words": 60}) == "dropped: too long"
    blocked = {"blocked_words": ["THE"], "max_blocked": 0.03}
    assert outcome(quality, english(0), en=blocked) == "dropped: blocked words"
    assert outcome(quality, english(0), en={**blocked, "blocked_words": ["he"]}) == english(0)


def test_the_shortcuts_in_counting_ngrams_change_no_verdict():
    def by_the_book(text):
        counts = [Counter(text[i : i + n] for i in range(len(text) - n + 1)) for n in range(2, 11)]
        top = [max(c.values()) / c.total() for c in counts[:3]]
        repeated = [
            min(sum(n > 1 for n in c.values()) / len(c), (c.total() - len(c)) / 400)
            for c in counts[3:]
        ]
        limits = [0.2, 0.18, 0.16, 0.15, 0.14, 0.13, 0.12, 0.11, 0.1]
        return any(share > limit for share, limit in zip(top + repeated, limits, strict=True))

    rng, verdicts = random.Random(0), []
    for seed in range(300):
        text = japanese(seed, 8)
        text += rng.choice([text[: rng.randint(5, 90)], "あ" * rng.randint(30, 100)])
        verdicts.append(by_the_book(text))
        assert _repeats_phrases(code_points(text), JapaneseRules()) == verdicts[-1]
    assert 50 < sum(verdicts) < 250


def test_a_languages_thresholds_leave_other_sources_alone(workdir):
    sources = [source(tag, ["text"], language=tag) for tag in ("ja", "en", "math")]
    before = plan(sources, ["quality"])
    after = plan(sources, [{"use": "quality", "ja": {"min_letters": 400}}])
    pairs = zip(before.sources, after.sources, strict=True)
    assert [old.steps == new.steps for old, new in pairs] == [False, True, True]


def test_the_defaults_keep_ordinary_books(workdir, real_data):
    books = [
        {"name": "ja", "path": str(real_data / "ja/aozora/000148"), "format": "aozora"},
        {"name": "en", "path": str(real_data / "en/gutenberg/[89]*.txt"), "format": "gutenberg"},
    ]
    built = build([{**book, "language": book["name"]} for book in books], ["quality"])
    assert [tallies(built, name)[-1]["documents_out"] for name in ("ja", "en")] == [16, 3]
