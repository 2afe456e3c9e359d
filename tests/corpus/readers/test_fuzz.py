"""Mutated and hostile input for our own parsers, and the forms in which other tools save files."""

import gzip
import io
import random
import struct
from collections import Counter
from contextlib import suppress
from pathlib import Path

import polib
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fugaku_llm.corpus.readers import Options, aozora, containers, kinds, read_file
from fugaku_llm.errors import UserError
from tests.corpus.readers.reading import JAPANESE, TEXTS, save
from tests.corpus.readers.test_web import record, response

NOTATION = [
    *"《》［］｜※＃〔〕「」（）、／＼″\n -吾輩",
    *(
        "［＃",
        "※［＃",
        "［＃割り注］",
        "［＃割り注終わり］",
        "U+",
        "D800",
        "5635",
        "FFFFF",
        "cafe'",
    ),
    *(
        "1-84-77",
        "2-99-99",
        "1-0-0",
        "小書き平仮名",
        "ローマ数字",
        "底本：",
        "-" * 10,
        "記号について",
    ),
]
PROSE = st.text("吾輩は猫である。、「」", min_size=1, max_size=6)


@given(st.lists(st.sampled_from(NOTATION), max_size=25).map("".join))
def test_any_aozora_notation_gives_usable_text(marked):
    body = aozora.body_of(marked)
    assert len(body.encode()) <= len(marked.encode())
    assert not any("\ufdd0" <= character <= "\ufdef" for character in body)


@given(st.lists(st.tuples(PROSE, PROSE, st.integers(0, 4)), min_size=1))
def test_aozora_markup_vanishes_and_the_prose_stays(pieces):
    forms = [
        "{}",
        "{}《{}》",
        "｜{}《{}》",
        "{}［＃「{}」に傍点］",
        "［＃「※［＃{1}］」は太字］{0}",
    ]
    marked = "".join(forms[form].format(text, note) for text, note, form in pieces)
    assert aozora.body_of(marked) == "".join(text for text, _, _ in pieces)


@pytest.mark.parametrize(
    "opener", ["［＃", "［＃［", "《", "〔a", "［＃割り注］", "※", "\n ", "［＃「"]
)
@pytest.mark.full
def test_unclosed_aozora_markup_is_not_rescanned(opener):
    """Were the work quadratic, this would take minutes."""
    assert aozora.body_of(opener * (100_000 // len(opener)) + "終").endswith("終")


def read(name, content):
    skipped, format = Counter(), kinds.choose_format(name, None, named=True)
    documents = read_file(Path(save(name, content)), name, format, Options(), skipped)
    return [document.text for document in documents], skipped


def parquet(column, **options):
    pq.write_table(
        pa.table({"text": column, "n": range(len(column))}), out := io.BytesIO(), **options
    )
    return out.getvalue()


def catalogue(charset="UTF-8"):
    messages = polib.POFile(encoding=charset)
    messages.metadata = {"Content-Type": f"text/plain; charset={charset}"}
    messages.append(polib.POEntry(msgid="a", msgid_plural="as", msgstr_plural={0: TEXTS[2]}))
    messages.append(polib.POEntry(msgctxt="menu", msgid="b", msgstr=JAPANESE))
    return messages


SOUND = {
    "a.parquet": parquet(TEXTS, row_group_size=2, compression="none"),
    "a.mo": catalogue().to_binary(),
    "a.po": str(catalogue()).encode(),
    "a.warc": response(f"<p>{JAPANESE}</p>".encode()) + record("conversion", b"plain\n"),
}


@pytest.mark.parametrize("name", SOUND)
@pytest.mark.parametrize("count", [100, pytest.param(3000, marks=pytest.mark.full)])
def test_a_mutated_file_is_read_or_refused_by_name(name, count):
    chance = random.Random(count)
    for _ in range(count):
        content = bytearray(SOUND[name])
        for _ in range(chance.randint(1, 3)):
            content[chance.randrange(len(content))] = chance.randrange(256)
        try:
            assert all(text.strip().encode() for text in read(name, bytes(content))[0])
        except UserError as error:
            assert name in str(error)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (pa.large_string(), {"compression": "brotli"}),
        (pa.string_view(), {"compression": "lz4"}),
        (pa.dictionary(pa.int8(), pa.string()), {"compression": "gzip", "version": "1.0"}),
        (pa.string(), {"data_page_version": "2.0", "store_schema": False, "flavor": "spark"}),
    ],
)
def test_parquet_as_other_writers_save_it(kind, options):
    assert read("a.parquet", parquet(pa.array(TEXTS, kind), **options))[0] == TEXTS


@pytest.mark.parametrize("charset", ["UTF-8", "EUC-JP", "Shift_JIS"])
def test_catalogues_in_japanese_encodings(charset):
    expected = ([TEXTS[2], JAPANESE], {})
    assert read("a.mo", catalogue(charset).to_binary()) == expected
    assert read("a.po", str(catalogue(charset)).encode(charset)) == expected


def test_a_cut_catalogue_never_gives_half_a_message():
    for size in range(4, len(SOUND["a.mo"])):
        with suppress(UserError):
            assert read("a.mo", SOUND["a.mo"][:size])[0] == [TEXTS[2], JAPANESE]


@pytest.mark.parametrize("place", [0, 1])
def test_a_crawl_record_longer_than_it_says_is_not_silently_cut(place):
    records = [record("conversion", b"some text")] * 2
    records[place] = records[place].replace(b"some", b"some more")
    with pytest.raises(UserError, match=r"a\.wet is cut short"):
        read("a.wet", b"".join(records))


@pytest.mark.parametrize("name", ["a.po", "a.warc"])
def test_an_empty_file_is_counted(name):
    texts, skipped = read(name, b"")
    assert not texts and skipped.total() == 1


def overlapping_catalogue():
    count, length = 2000, 10_000
    header = struct.pack("<7I", 0x950412DE, 0, count, 28, 28, 0, 0)
    return header + struct.pack("<2I", length, 28 + 8 * count) * count + b"x" * length


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("a.parquet", lambda: parquet(["x" * 2**22], compression="zstd", write_statistics=False)),
        ("a.parquet", lambda: parquet(["x" * 2**15] * 300, compression="zstd")),
        ("a.mo", overlapping_catalogue),
    ],
    ids=["compressed", "repeated", "overlapping"],
)
def test_endless_expansion_inside_a_format_is_refused(name, make, monkeypatch):
    monkeypatch.setattr(containers, "EXPANSION_ALLOWANCE", 2**16)
    with pytest.raises(UserError, match=f"{name} expands to more than 200 times"):
        read(name, make())


def test_a_second_layer_of_gzip_is_not_unpacked_past_the_limits():
    with pytest.raises(UserError, match="no WARC or WET file"):
        read("a.warc.gz", gzip.compress(gzip.compress(SOUND["a.warc"])))
