"""The main text of HTML pages, and Common Crawl's WARC and WET files."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from resiliparse.extract.html2text import extract_plain_text
from resiliparse.parse.html import HTMLTree
from warcio.archiveiterator import ArchiveIterator
from warcio.bufferedreaders import BufferedReader, ChunkedDataReader
from warcio.exceptions import ArchiveLoadFailed
from warcio.statusandheaders import StatusAndHeadersParser

from fugaku_llm.corpus.readers.base import (
    Damaged,
    Entry,
    Item,
    Options,
    Page,
    Unwanted,
    failing,
    too_large,
)
from fugaku_llm.corpus.readers.encodings import decode_file

_CHARSET = re.compile(rb"""(?:charset|encoding)\s*=\s*["']?(?:x-)?([\w-]+)""", re.IGNORECASE)
_DECLARED_WITHIN = 4096
# Ruby, tables of contents, and MediaWiki's edit links and footnote marks.
_NOT_TEXT = ["rt", "rp", ".toc", "#toc", ".mw-editsection", "sup.reference"]
# The extractor takes class names such as "email" for page furniture, even in mid-sentence.
_INLINE = "code[class], code [class]"
# It also takes any lone three-byte character for an icon, such as the は between two links.
# Such a character is given company for the duration.
_LONE_CHARACTER = re.compile(r">\s*(?:[^\0-\x7f\ue000-\uf8ff]|&#?\w+;)(?=\s*<)", re.ASCII)
_COMPANY = "\ufdd0"
_TAG = re.compile(r"<(/?)(?:div|span|b|i|font|table|ul|ol|section|blockquote)[\s>]", re.IGNORECASE)
_DEEPEST_NESTING = 2000


def items(entry: Entry, options: Options) -> Iterator[Item]:
    if entry.format == "html":
        yield Item(0, "", lambda: _page(entry.read_all(options.max_document_bytes), options))
    else:
        yield from _crawl_items(entry, options)


def _page(content: bytes, options: Options, content_type: str = "") -> Page:
    html = _decode(content, options.encoding, content_type)
    _check_nesting(html)
    tree = HTMLTree.parse(_LONE_CHARACTER.sub(rf"\g<0>{_COMPANY}", html))
    for element in tree.body.query_selector_all(_INLINE) if tree.body else ():
        element.delattr("class")
    text = extract_plain_text(
        tree, main_content=True, alt_texts=False, list_bullets=False, skip_elements=_NOT_TEXT
    )
    title = (tree.title or "").replace(_COMPANY, "")
    return Page(text.replace(_COMPANY, "").strip(), {"title": title})


def _decode(content: bytes, encoding: str, content_type: str) -> str:
    """Pages often misstate their encoding, so the statement counts only if the bytes agree."""
    stated = _CHARSET.search(content_type.encode(errors="ignore") + content[:_DECLARED_WITHIN])
    if encoding == "auto" and stated:
        with suppress(Damaged, LookupError, UnicodeError):
            codec = codecs.lookup(stated[1].decode()).name
            # Read as ASCII just now, so it is not UTF-16.
            if not codec.startswith(("utf-16", "utf-32")):
                return decode_file(content, codec)
    return decode_file(content, encoding)


def _check_nesting(html: str) -> None:
    """An HTML parser's time grows with the square of the depth."""
    depth = 0
    for closing in _TAG.findall(html):
        depth = max(depth - 1, 0) if closing else depth + 1
        if depth > _DEEPEST_NESTING:
            raise Unwanted(f"HTML nested over {_DEEPEST_NESTING} deep")


def _crawl_items(entry: Entry, options: Options) -> Iterator[Item]:
    """Responses and conversions alike, so that either format reads either file."""
    offset, limit = 0, options.max_document_bytes
    cut = Damaged(
        "cut or corrupt file",
        "is cut short, corrupt, or no WARC or WET file. Converting its line ends also breaks it.",
    )
    if not entry.head:
        yield failing(0, Unwanted("empty file"))
        return
    # warcio would read any first line to its end, and undo a second gzip without a limit.
    if not entry.head.startswith(b"WARC/"):
        raise cut
    records = ArchiveIterator(entry.stream, no_record_parse=True)
    try:
        for number, record in enumerate(records, 1):
            # Of a record that is longer than it says, warcio drops the rest and only counts that.
            if (
                records.err_count
                or not record.rec_headers.get_header("Content-Length", "").isdecimal()
            ):
                raise cut
            block = record.raw_stream.read(limit + 1)
            if len(block) < min(record.length, limit + 1):
                raise cut
            if record.rec_type in ("response", "resource", "conversion"):
                yield Item(offset, f":{number}", partial(_crawled_page, record, block, options))
            offset += record.length
    except ArchiveLoadFailed:
        raise cut from None
    if records.err_count:
        raise cut


def _crawled_page(record: Any, block: bytes, options: Options) -> Page:
    """A crawl holds whatever servers sent, so a bad page is counted and never stops the run."""
    header, limit = record.rec_headers.get_header, options.max_document_bytes
    meta = {"url": header("WARC-Target-URI", ""), "date": header("WARC-Date", "")}
    content_type = header("Content-Type", "")
    try:
        if record.rec_type == "conversion":
            return Page(decode_file(_within(block, limit), "utf-8").strip(), meta)
        if record.rec_type == "response":
            block, content_type = _http_body(_within(block, limit), limit)
        if "html" not in (content_type or header("WARC-Identified-Payload-Type", "")).lower():
            raise Unwanted("not HTML")
        if header("WARC-Truncated"):
            # The crawler may have stopped inside a character.
            block = block[: block.rfind(b"<")]
        page = _page(_within(block, limit), options, content_type)
    except Damaged as damage:
        raise Unwanted(damage.reason) from None
    return Page(page.text, meta | page.meta)


def _within(content: bytes, limit: int) -> bytes:
    return content if len(content) <= limit else too_large(limit)


def _http_body(response: bytes, limit: int) -> tuple[bytes, str]:
    if not response.startswith(b"HTTP/"):
        raise Unwanted("not HTML")
    body: Any = io.BytesIO(response)
    http = StatusAndHeadersParser([], verify=False).parse(body)
    if http.get_statuscode() != "200":
        raise Unwanted("HTTP status is not 200")
    if "chunked" in http.get_header("Transfer-Encoding", "").lower():
        body = ChunkedDataReader(body)
    packing = http.get_header("Content-Encoding", "").lower()
    if packing in ("gzip", "deflate"):
        body = BufferedReader(body, decomp_type=packing)
    elif packing in ("br", "zstd"):
        raise Unwanted(f"HTTP body packed with {packing}")
    return body.read(limit + 1), http.get_header("Content-Type", "")
