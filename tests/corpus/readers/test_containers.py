import bz2
import gzip
import io
import json
import lzma
import random
import tarfile
import tracemalloc
import zipfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fugaku_llm.corpus.readers import Options, base, containers, lines, read_file
from fugaku_llm.corpus.readers.kinds import choose_format
from fugaku_llm.errors import UserError
from tests.corpus.readers.reading import JAPANESE, read_source, save, texts_of
from tests.corpus.readers.test_tables import as_csv, as_parquet
from tests.corpus.readers.test_web import page, record, response

COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lambda content: lzma.compress(content, preset=0),
    "zst": containers.zstd.compress,
}
_RANDOM = random.Random(0)
TEXTS = [f"{JAPANESE}{_RANDOM.randbytes(_RANDOM.randrange(200)).hex()}" for _ in range(120)]
ROWS = [{"text": text} for text in TEXTS]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\r\n" for row in ROWS).encode()


def as_zip(members):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return out.getvalue()


def as_tar(members):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, Path):
                info.type, info.linkname, content = tarfile.SYMTYPE, str(content), b""
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return out.getvalue()


MEMBERS = {
    "LICENSE": b"terms",
    "a.jsonl.gz": gzip.compress(b"".join(JSONL.splitlines(True)[:60])),
    "b.parquet": as_parquet(ROWS[60:100]),
    **{f"c/{index}.txt": text.encode("cp932") for index, text in enumerate(TEXTS[100:])},
}
FILES = {
    "a.jsonl": JSONL,
    "wide.jsonl": JSONL.decode().encode("utf-16"),
    "a.json": json.dumps(ROWS, ensure_ascii=False).encode(),
    "a.csv": as_csv([["text"], *([text] for text in TEXTS)]).encode(),
    "a.parquet": as_parquet(ROWS, row_group_size=25),
    "a.wet": b"".join(record("conversion", text.encode()) for text in TEXTS),
    "a.zip": as_zip(MEMBERS),
    "a.tar": as_tar(MEMBERS),
    "a.tar.gz": gzip.compress(as_tar(MEMBERS)),
    **{f"a.jsonl.{suffix}": compress(JSONL) for suffix, compress in COMPRESSORS.items()},
}


def read_range(path, start, stop, skipped, **options):
    format = choose_format(path, None, named=True)
    return list(read_file(Path(path), "f", format, Options(**options), skipped, start, stop))


@pytest.mark.parametrize("name", FILES)
def test_one_file_is_shared_among_parts_with_the_same_result(name):
    whole = read_source(path=save(name, FILES[name]))
    assert [document.text for document in whole[0]] == TEXTS
    assert len({document.id for document in whole[0]}) == len(TEXTS)
    for parts in (2, 7, 50):
        assert read_source(parts, path=name) == whole
    first = read_range(name, 0, len(FILES[name]) // 2, Counter())
    assert 0 < len(first) < len(TEXTS)


@settings(max_examples=60)
@given(st.sampled_from(sorted(FILES)), st.data())
def test_any_ranges_of_a_damaged_file_agree_with_reading_it_whole(name, data):
    content = bytearray(FILES[name])
    at = data.draw(st.integers(1, 99)) * len(content) // 100
    content[at : data.draw(st.sampled_from([at + 9, None]))] = b"\xff" * 9
    save(name, bytes(content))
    cuts = sorted(data.draw(st.lists(st.integers(0, 40).map(lambda n: n * 999), max_size=3)))
    whole, split = Counter(), Counter()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "NUMBERED_BYTES", 5000)
        expected = read_range(name, 0, float("inf"), whole, skip_damaged=True)
        ranges = zip([0, *cuts], [*cuts, float("inf")], strict=True)
        found = [d for a, b in ranges for d in read_range(name, a, b, split, skip_damaged=True)]
    assert (found, split) == (expected, whole)


def test_a_job_seeks_to_any_byte_of_a_large_jsonl(monkeypatch):
    monkeypatch.setattr(lines, "NUMBERED_BYTES", 20)
    monkeypatch.setattr(base, "CHUNK_BYTES", 3)
    save(
        "a.jsonl",
        "".join(f'{{"text":"猫{n}"}}{end}' for n, end in enumerate(["\r\n", "\r", "\n"] * 2)),
    )
    whole = read_range("a.jsonl", 0, 999, Counter())
    assert [d.id for d in whole][:3] == ["f:1", "f:2", "f@33"]
    for cut in range(100):
        skipped = Counter()
        halves = read_range("a.jsonl", 0, cut, skipped) + read_range("a.jsonl", cut, 999, skipped)
        assert (halves, skipped) == (whole, {})


@pytest.mark.parametrize("name", [n for n in FILES if n not in ("a.csv", "a.jsonl", "wide.jsonl")])
def test_a_file_cut_in_half_is_named_or_counted(name):
    save(name, FILES[name][: len(FILES[name]) // 2])
    with pytest.raises(UserError, match=f"{name}.*cut short"):
        read_source(path=name)
    documents, skipped = read_source(path=name, damaged="skip")
    assert [document.text for document in documents] == TEXTS[: len(documents)]
    assert skipped["cut or corrupt file"] + skipped["malformed JSON"] >= 1


def test_a_tar_cut_between_members_is_refused():
    with pytest.raises(UserError, match="cut short"):
        texts_of("a.tar", as_tar({"a.txt": b"a", "b.txt": b"b"})[:1024])


@pytest.mark.parametrize("compress", [*COMPRESSORS.values(), bytes])
def test_the_first_bytes_decide_the_compression_and_joined_streams_all_count(compress):
    assert texts_of("a.jsonl.gz", compress(JSONL) * 2) == TEXTS * 2


def test_archives_write_nothing_and_follow_no_link(workdir):
    save("private.txt", "private")
    members = {"../up.txt": b"up", str(workdir / "absolute.txt"): b"absolute"}
    save("in/a.tar", as_tar({**members, "link.txt": workdir / "private.txt"}))
    save("in/b.zip", as_zip({**members, "__MACOSX/._up.txt": b"\0", "inner.zip": as_zip({})}))
    documents, skipped = read_source(path="in")
    assert [document.text for document in documents] == ["up", "absolute"] * 2
    assert skipped == {"file not read: *.zip": 1}
    assert [path.name for path in workdir.rglob("*.txt")] == ["private.txt"]
    assert not (workdir.parent / "up.txt").exists()


def test_members_choose_files_and_may_name_unknown_kinds():
    content = as_zip({"a/x.txt": "x", "a/b/y.txt": "y", "a/Page": "page", "z.txt": "z"})
    assert texts_of("a.zip", content, members="a/*.txt") == ["x"]
    assert texts_of("a.zip", content, members="**/*.txt") == ["x", "y", "z"]
    assert texts_of("a.zip", content, members="a") == ["x", "y"]
    assert texts_of("a.zip", content, members=["a/P*", "z.txt"]) == ["page", "z"]
    _, skipped = read_source(path="a.zip", members="nothing")
    assert skipped == {"archive in which `members` matches nothing": 1}


def test_a_zip_from_japanese_windows_keeps_its_names():
    content = as_zip({"XXXX.txt": "text"}).replace(b"XXXX", "小説".encode("cp932"))
    assert read_source(path=save("a.zip", content))[0][0].id == "a.zip/小説.txt"


@pytest.mark.parametrize(
    ("name", "start", "filler"),
    [
        ("a.txt", "", "x"),
        ("a.txt.gz", "", "x"),
        ("a.html", "<p>", "x"),
        ("a.jsonl", '{"text": "', "x"),
        ("a.json", '[\n{"text": "', "x"),
        ("a.csv", 'text\n"', "xxxxxxx\n"),
    ],
)
def test_an_oversized_document_is_refused_by_name_without_being_loaded(name, start, filler):
    texts_of("warm.html", page("imports the parser"))
    content = (start + filler * (2**25 // len(filler))).encode()
    path = save(name, gzip.compress(content, 1) if name.endswith("gz") else content)
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match=f"{name}.*100,000 bytes.*max_document_bytes"):
            read_range(path, 0, float("inf"), Counter(), max_document_bytes=100_000)
        assert tracemalloc.get_traced_memory()[1] < len(content) / 2
    finally:
        tracemalloc.stop()


def test_reading_goes_on_after_a_skipped_oversized_line():
    content = f'{{"text": "a"}}\n{{"text": "{"x" * 999}"}}\n{{"text": "b"}}'
    documents, skipped = read_source(
        path=save("a.jsonl", content), max_document_bytes=99, damaged="skip"
    )
    assert ([d.id for d in documents], skipped) == (["a.jsonl:1", "a.jsonl:3"], {"too large": 1})


@pytest.mark.parametrize("name", ["a.jsonl.bz2", "a.zip"])
def test_endless_expansion_is_refused(name, monkeypatch):
    monkeypatch.setattr(containers, "EXPANSION_ALLOWANCE", 2**16)
    blank = b"\n" * 2**21
    content = as_zip({"a.jsonl": blank}) if name == "a.zip" else bz2.compress(blank)
    with pytest.raises(UserError, match=f"{name} expands to more than 200 times"):
        texts_of(name, content, damaged="skip")


FRAGMENTS = [
    *(b'{"text":', b'"', b"[", b"]", b"}", b",", b";", b"\t", b" ", b"\n", b"\r", b"\0", b"\\"),
    *(b"text", b"sep=", b"\xff\xfe", b"\x93\x8c", b"\x1b$B", b"\x1f\x8b", b"PK\x03\x04", b"PAR1"),
    *(b"msgid ", b"\xde\x12\x04\x95", b"<meta charset=", b"WARC/1.0\r\n", response(b"\xfe")),
]


@settings(max_examples=300)
@given(
    st.sampled_from(["txt", "json", "jsonl", "csv", "parquet", "html", "warc", "po", "zip"]),
    st.lists(st.sampled_from(FRAGMENTS), max_size=9).map(b"".join),
    st.sampled_from([("text",), ()]),
)
def test_no_bytes_give_a_traceback_or_unusable_text(suffix, content, fields):
    with suppress(UserError):
        for document in read_range(
            save(f"a.{suffix}", content), 0, 999, Counter(), text_field=fields
        ):
            assert document.text.strip().encode()
