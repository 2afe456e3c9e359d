import json
import random
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from fugaku_llm import Document
from fugaku_llm.corpus.stages.decontaminate import decontaminate
from fugaku_llm.corpus.stages.language import language
from fugaku_llm.corpus.stages.normalize import normalize
from fugaku_llm.corpus.stages.pii import pii
from fugaku_llm.errors import UserError
from tests.corpus.harness import build, outcome, plan, source, tallies, texts

JAPANESE = "雨が上がったので、私たちは駅の近くにある古い本屋まで歩いて行くことにしました。"
ENGLISH = "When the rain had stopped, we walked to the old bookshop that stands near the station. "
FRENCH = "Quand la pluie a cessé, nous sommes allés à la vieille librairie près de la gare. "


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\ufeffa\r\nb\rc\x00\u200b", "a\nb\nc"),
        ("か\u3099", "が"),
        ("\n \n    indented\n\n\n\ttab  \nend \n\n", "    indented\n\n\n\ttab  \nend"),
        ("\u3000ＡＢＣ①…𠮷ｶﾞ", "\u3000ＡＢＣ①…𠮷ｶﾞ"),
        ("\ufa19社のか\u3099 葛\U000e0100 👩\u200d👧", "\ufa19社のが 葛\U000e0100 👩\u200d👧"),
        ("z" + "\u0301\u0323" * 20, "z" + "\u0301\u0323" * 20),
        (" \u200b\n", "dropped: empty"),
    ],
)
def test_normalize(text, expected):
    assert outcome(normalize, text) == expected


def test_normalize_forms():
    assert outcome(normalize, "ＡＢＣ①ｶﾞ\ufa19", form="NFKC") == "ABC1ガ\ufa19"
    assert outcome(normalize, "か\u3099", form="none") == "か\u3099"


@given(st.text("aか\u3099\u200b\r\n \t\u3000\ufa19ｶﾞ"), st.sampled_from(["NFC", "NFKC"]))
def test_normalizing_twice_changes_nothing_more(text, form):
    once = list(normalize([Document("id", text)], form=form))
    assert list(normalize(once, form=form)) == once


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("連絡はtaro.yamada+x@mail.example.co.jpまで。", "連絡は<EMAIL>まで。"),
        ("電話03-1234-5678か０９０−１２３４−５６７８へ", "電話<PHONE>か<PHONE>へ"),
        ("Tel.03(1234)5678, 09012345678, 0120-123-456", "Tel.<PHONE>, <PHONE>, <PHONE>"),
        ("Call +81 3 1234 5678 or (415) 555-0132.", "Call <PHONE> or <PHONE>."),
        ("host 93.184.216.34.", "host <IP>."),
        ("カード4111 1111 1111 1111です", "カード<CARD>です"),
        ("key = 'AKIA" + "ABCD2345" * 2 + "'", "key = '<SECRET>'"),
        ("-----BEGIN RSA PRIVATE" + " KEY-----\nabc\n-----END RSA PRIVATE KEY-----", "<SECRET>"),
    ],
)
def test_pii_is_masked(text, expected):
    assert outcome(pii, text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "2024-01-15, 01-02-2024, 〒100-0001, ISBN 978-4-00-310101-8, 1,234,567 yen",
        "version 1.2.3.4, pkg==10.0.130.1, 127.0.0.1, 192.168.0.1, 999.1.1.1, 1.3.6.1.4.1.311",
        "@decorator\ny = x@self.weight + a@b.T\ngit@example.org:a/b.git logo@2x.png",
        "4111 1111 1111 1112 and 0.4111111111111111 and 3.09012345678",
    ],
)
def test_what_only_looks_like_pii_stays(text):
    assert outcome(pii, text) == text


def test_pii_options():
    text = "a@example.jp 03-1234-5678"
    assert outcome(pii, text, kinds="phone") == "a@example.jp <PHONE>"
    assert outcome(pii, text, action="drop") == "dropped: email"


@pytest.mark.parametrize(
    ("text", "keep", "reason"),
    [
        (JAPANESE, ["ja"], None),
        ("中華人民共和国国務院総理の任期は五年。", ["ja"], None),
        (ENGLISH * 3 + JAPANESE * 30, ["ja"], None),
        (JAPANESE * 3 + ENGLISH * 30, ["ja"], "language en"),
        ("雨停了以后，我们决定走路去车站附近的那家旧书店看看。", ["ja"], "language zh"),
        (FRENCH, ["ja", "en"], "language fr"),
        (ENGLISH, ["ja", "en"], None),
    ],
)
def test_language(text, keep, reason):
    assert outcome(language, text, keep=keep) == (f"dropped: {reason}" if reason else text)


def test_language_follows_each_sources_tag(workdir):
    both = [JAPANESE, ENGLISH]
    tags = {"a": "ja-JP", "b": "en", "c": "code"}
    built = build([source(name, both, language=tag) for name, tag in tags.items()], ["language"])
    assert [texts(built, name) for name in tags] == [[JAPANESE], [ENGLISH], both]


LONG_ITEM = "A baker sells 48 rolls on Monday and half as many on Tuesday. How many has she sold?"
SHORT_ITEM = "冬に窓の外で白く積もるものは何？"


@pytest.fixture
def benchmark_file(workdir):
    records = [
        {"question": SHORT_ITEM, "choice0": "日本でいちばん高い山である富士山", "label": 0},
        {"turns": [LONG_ITEM, "Why?"], "category": "a category with quite a long name"},
    ]
    Path("valid.json").write_text("\n".join(map(json.dumps, records)))
    return "valid.json"


@pytest.mark.parametrize(
    ("text", "quotes"),
    [
        (f"問題です。{SHORT_ITEM}答えは雪。", True),
        ("冬に、窓の外で\n白く積もるものは何?", True),
        ("Quiz: " + LONG_ITEM[8:75].upper().replace("48", "４８") + "!", True),
        (SHORT_ITEM[:-3], False),
        (LONG_ITEM[:45], False),
        ("日本でいちばん高い山である富士山 Why? a category with quite a long name", False),
    ],
)
def test_decontaminate(benchmark_file, text, quotes):
    expected = "dropped: quotes valid.json" if quotes else text
    assert outcome(decontaminate, text, paths=benchmark_file) == expected


def test_decontaminate_equals_a_plain_search(workdir):
    rng = random.Random(0)
    items = ["".join(rng.choices("abc", k=rng.randint(20, 60))) for _ in range(30)]
    Path("set.jsonl").write_text("\n".join(json.dumps({"question": item}) for item in items))
    pieces = [rng.choice(items)[rng.randint(0, 2) : rng.randint(20, 60)] for _ in range(200)]
    documents = [Document(str(n), f"xx{piece}yy") for n, piece in enumerate(pieces)]
    probes = [item[i : i + 30] for item in items for i in range(max(1, len(item) - 29))]
    clean = [d for d in documents if not any(probe in d.text for probe in probes)]
    assert 20 < len(clean) < 180
    assert list(decontaminate(documents, paths="set.jsonl", overlap=30)) == clean


def test_decontaminate_follows_the_configured_tasks_and_their_edits(benchmark_file):
    sources = [source("a", [SHORT_ITEM, JAPANESE])]
    evaluate = {"tasks": [{"name": "jcommonsenseqa", "path": benchmark_file}]}
    built = build(sources, ["decontaminate"], evaluate=evaluate)
    assert texts(built, "a") == [JAPANESE]
    assert tallies(built, "a")[-1]["dropped"] == {"quotes valid.json": 1}
    Path(benchmark_file).write_text(json.dumps({"question": JAPANESE}))
    assert texts(build(sources, ["decontaminate"], evaluate=evaluate), "a") == [SHORT_ITEM]


@pytest.mark.parametrize(
    ("stage", "tasks", "message"),
    [
        ("decontaminate", [], "no evaluation set.*evaluate: "),
        ("decontaminate", [{"name": "gsm8k", "score": False}], "'gsm8k' is not scored"),
        ({"use": "decontaminate", "paths": "absent.json"}, [], "absent.json"),
        ("language", [], "source 'a': it has no `language`"),
        ({"use": "language", "keep": "Japanese"}, [], "'Japanese' is no language code"),
        ("absent.py:stage", [], "absent.py"),
        ("near-dedup", [], "Did you mean 'near_dedup'"),
        ({"use": "near_dedup", "treshold": 0.8}, [], "Did you mean 'threshold'"),
        ({"use": "quality", "ja": {"min_hiragana": 20}}, [], "stages.0.ja.min_hiragana"),
        ({"quality": {"rules": "ja"}}, [], "{use: quality, option: value}"),
    ],
)
def test_mistakes_stop_the_planning(workdir, stage, tasks, message):
    with pytest.raises((UserError, ValidationError), match=message):
        plan([source("a", ["text"])], [stage], evaluate={"tasks": tasks})


@pytest.mark.parametrize(
    "table",
    [
        "{0},a,b,A\n{1},c,d,B\n",
        "{0}\ta, b\tA\n{1}\tc\tB\n",
        "{0},same,same,A\n{1},context,text,B\n",
        "{0}\n{1}\n",
        "Quiz\nID;QUESTION\n1;{0}\n2;{1}\n",
    ],
)
def test_decontaminate_finds_every_row_of_a_table_with_or_without_a_header(workdir, table):
    items = [LONG_ITEM, SHORT_ITEM]
    (workdir / "test.csv").write_text(table.format(*items))
    found = [outcome(decontaminate, text, paths=["test.csv"]) for text in (*items, ENGLISH)]
    assert found == ["dropped: quotes test.csv"] * 2 + [ENGLISH]
