import gzip

import pytest

from fugaku_llm.errors import UserError
from tests.corpus.readers.reading import JAPANESE, read_source, save, texts_of


def page(body, charset="utf-8"):
    return (
        f'<html><head><meta charset="{charset}"><title>T</title><script>var a</script></head>'
        f'<body><nav><a href="/">Home</a></nav><p>{body}</p><footer>(c)</footer></body></html>'
    )


def record(kind, block, extra=""):
    head = f"WARC/1.0\r\nWARC-Type: {kind}\r\nWARC-Target-URI: http://a.example/\r\n{extra}"
    return f"{head}Content-Length: {len(block)}\r\n\r\n".encode() + block + b"\r\n\r\n"


def response(body, headers="Content-Type: text/html", status="200 OK", extra=""):
    return record("response", f"HTTP/1.1 {status}\r\n{headers}\r\n\r\n".encode() + body, extra)


def test_html_gives_its_main_text_without_ruby_or_holes():
    body = '<ruby>猫<rp>(</rp><rt>ねこ</rt><rp>)</rp></ruby>は <code class="email">a@b</code> &amp;'
    assert texts_of("a.html", page(body)) == ["猫は a@b &"]


def test_a_lone_character_between_tags_is_kept():
    body = '<b>猫</b>は<a href="/a">東京</a>、<a href="/b">1979</a>&ndash;<i>年</i>。'
    assert texts_of("a.html", page(JAPANESE + body)) == [f"{JAPANESE}猫は東京、1979–年。"]


@pytest.mark.parametrize(
    ("codec", "stated"),
    [
        ("cp932", "Shift_JIS"),
        ("cp932", "utf-8"),
        ("euc-jp", "iso-8859-1"),
        ("utf-8", "Shift_JIS"),
        ("utf-8", "nonsense"),
        ("utf-8", "base64"),
    ],
)
def test_a_pages_bytes_overrule_its_stated_encoding(codec, stated):
    assert texts_of("a.html", page(JAPANESE, stated).encode(codec)) == [JAPANESE]


def test_a_crawl_gives_its_pages_and_counts_the_rest():
    packed = gzip.compress(page("packed").encode())
    chunked = b"%x\r\n%s\r\n0\r\n\r\n" % (len(packed), packed)
    coding = "Content-Type: text/html\r\nContent-Encoding: gzip\r\nTransfer-Encoding: chunked"
    records = [
        record("warcinfo", b"software: test"),
        record("request", b"GET / HTTP/1.1\r\n\r\n"),
        response("<p>Привет</p>".encode("cp1251"), "Content-Type: text/html; charset=cp1251"),
        response(chunked, coding),
        response(f"<p>{JAPANESE}</p><p>猫".encode()[:-1], extra="WARC-Truncated: length\r\n"),
        response(b"%PDF", "Content-Type: application/pdf"),
        response(page("gone").encode(), status="404 Not Found"),
        response(b"<div>" * 5000),
        response(b"<p>" + b"x" * 99_999),
        record("conversion", b"plain\n"),
    ]
    path = save("a.warc.gz", b"".join(map(gzip.compress, records)))
    documents, skipped = read_source(path=path, max_document_bytes=50_000)
    assert [d.text for d in documents] == ["Привет", "packed", JAPANESE, "plain"]
    assert documents[0].meta["url"] == "http://a.example/"
    assert skipped == {
        "not HTML": 1,
        "HTTP status is not 200": 1,
        "HTML nested over 2000 deep": 1,
        "too large": 1,
    }


def test_a_crawl_cut_inside_a_record_is_refused():
    whole = record("conversion", b"some text")
    for size in range(1, len(whole) - 4, 3):
        with pytest.raises(UserError, match=r"a\.wet is cut short"):
            texts_of("a.wet", whole + whole[:size])


def test_published_pages(real_data):
    documents, _ = read_source(path=str(real_data / "web"))
    texts = {document.id: document.text for document in documents}
    assert len(texts) == 15
    crawled = texts["commoncrawl/whirlwind.warc.gz:3"]
    assert "Escopete ye un municipio" in crawled
    assert "Menú principal" not in crawled and "[editar" not in crawled
    assert not any("Download the ebook" in text or "上に戻る" in text for text in texts.values())
