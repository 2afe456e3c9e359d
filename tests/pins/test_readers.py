"""Ids, order, text and `meta` decide a corpus, under a hash that covers none of them."""

import gzip
import json

from fugaku_llm.store import digest_of
from tests.corpus.readers.reading import JAPANESE, read_source, save
from tests.corpus.readers.test_containers import COMPRESSORS, FILES, TEXTS, as_tar, as_zip
from tests.corpus.readers.test_encodings import JAPANESE_CODECS
from tests.corpus.readers.test_fuzz import SOUND
from tests.corpus.readers.test_tables import as_csv, as_parquet
from tests.corpus.readers.test_web import page, record, response

ROWS = [{"text": text * (n % 9 > 0), "n": n, "tag": f"印{n}"} for n, text in enumerate(TEXTS[:30])]
TABLE = [list(ROWS[0]), *(list(row.values()) for row in ROWS)]
JAPANESE_TEXTS = {
    "txt": "\r\n".join(TEXTS[:9]),
    "jsonl": "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS),
    "json": json.dumps(ROWS, ensure_ascii=False, indent=1),
    "csv": as_csv(TABLE),
    "tsv": "".join("\t".join(map(str, row)) + "\r" for row in TABLE),
    "html": page(JAPANESE * 4),
}
CRAWL = [
    record("warcinfo", b"software: test"),
    response(page(JAPANESE).encode("cp932"), "Content-Type: text/html; charset=shift_jis"),
    response(
        gzip.compress(page("packed").encode(), mtime=0),
        "Content-Type: text/html\r\nContent-Encoding: gzip",
    ),
    response(b"%PDF", "Content-Type: application/pdf"),
    response(page("gone").encode(), status="404 Not Found"),
]
AOZORA = "題\n人\n\n｜吾輩《わがはい》は猫［＃「猫」に傍点］である。\n\n底本：「本」\n"
GUTENBERG = (
    "Title: A\n\n*** START OF THE PROJECT GUTENBERG EBOOK A ***\nIt was\nlate.\n\nThe end.\n"
    "*** END OF THE PROJECT GUTENBERG EBOOK A ***\nTerms\n"
)
MIXED = {"d/a.txt": b"one", "d/e/b.md": b"two", "d/c.pdf": b"%PDF", ".hidden.txt": b"no"}


def cases():
    """A file's name and content, and its source's settings."""
    for name, content in (FILES | {f"sound-{name}": SOUND[name] for name in SOUND}).items():
        yield name, content, {}
    for suffix, text in JAPANESE_TEXTS.items():
        for codec in JAPANESE_CODECS:
            yield f"{codec}.{suffix}", text.encode(codec), {}
        for packing, compress in COMPRESSORS.items():
            yield f"packed.{suffix}.{packing}", compress(text.encode()), {}
    yield "western.txt", "“Quoted”—and dashed.".encode("cp1252"), {}
    yield "named.txt", "Привет, как дела".encode("cp1251"), {"encoding": "cp1251"}
    yield "meta.parquet", as_parquet(ROWS, row_group_size=7), {}
    yield "fields.jsonl", JAPANESE_TEXTS["jsonl"], {"text_field": ["tag", "text"]}
    yield "damaged.jsonl", '{"text": "a"}\n{"text\n{"text": "b"}\n', {"damaged": "skip"}
    yield "crawl.warc", b"".join(CRAWL), {}
    yield "crawl.warc.gz", b"".join(map(gzip.compress, CRAWL)), {}
    yield "aozora.txt", AOZORA.encode("cp932"), {"format": "aozora"}
    yield "gutenberg.txt", GUTENBERG, {"format": "gutenberg"}
    yield "mixed.zip", as_zip(MIXED), {}
    yield "chosen.tar", as_tar(MIXED), {"members": ["**/*.md"]}


def test_every_format_encoding_and_container(pinned, workdir):
    found = {}
    for name, content, settings in cases():
        path, found[name] = save(name, content), []
        for parts in (1, 3):
            documents, skipped = read_source(parts, path=path, **settings)
            digest = digest_of([[each.id, each.text, each.meta] for each in documents])
            found[name].append([len(documents), digest, dict(sorted(skipped.items()))])
    pinned("readers", found)
