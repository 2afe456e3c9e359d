"""Which encoding a file is in. Decoding is always strict, and doubt stops the run."""

import codecs
import re
from functools import cache
from itertools import islice

from fugaku_llm.corpus.readers.base import HEAD_BYTES, Damaged

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
# Files labelled with the first are in practice written in the second, which contains it.
_SUPERSETS = {
    "shift_jis": "cp932",
    "euc_jp": "euc_jis_2004",
    "iso2022_jp": "iso2022_jp_ext",
    "utf-8-sig": "utf-8",
}
_JAPANESE = ("cp932", "euc_jis_2004")
_JIS_ESCAPE = re.compile(rb"\x1b(\$[B@]|\(I)")
# A detector's score means little below this, or when a rival comes this close to it.
_NOISE_SCORE = 0.06
_CLOSE_SCORE = 0.7


def choose_encoding(head: bytes, declared: str = "auto") -> str:
    """The codec for a file that starts with `head`.

    A byte-order mark or plain evidence of UTF-8 overrules `declared`, so that one setting serves
    a folder in which only some files are old.
    """
    for mark, codec in _MARKS.items():
        if head.startswith(mark):
            return codec
    declared = _SUPERSETS.get(declared, declared)
    if declared.startswith(("utf-16", "utf-32")):
        return declared if declared.endswith("e") else _wide_codec(head) or f"{declared}-le"
    if b"\0" in head and (wide := _wide_codec(head)):
        return wide
    if head.count(0) > len(head) // 100 + 1:
        raise Damaged("not text", "is not a text file. Save it as text, CSV or JSON.")
    if head.isascii():
        if _JIS_ESCAPE.search(head) and not declared.startswith("iso2022"):
            return "iso2022_jp_ext"
        return "utf-8" if declared == "auto" else declared
    if _is_utf8(head, least=1 if declared == "auto" else 4):
        return "utf-8"
    evident = [codec for codec in _JAPANESE if _has_kana(_trial(head, codec))]
    if declared == "auto":
        return evident[0] if len(evident) == 1 else _detect(head)
    if len(evident) == 1 and not _has_kana(head.decode(declared, "ignore")):
        raise Damaged(
            "wrong encoding",
            f"is in {_familiar(evident[0])}, but the source's `encoding` says {declared}. "
            "Set `encoding: auto`.",
        )
    return "cp1252" if declared == "iso8859-1" and _trial(head, "cp1252") else declared


def decode(content: bytes, codec: str) -> str:
    try:
        text = content.decode(codec)
    except UnicodeDecodeError as error:
        raise undecodable(error, codec) from None
    if codec == "utf-8" and "\x1b" in text and content.isascii() and _JIS_ESCAPE.search(content):
        raise Damaged("undecodable", "holds ISO-2022-JP. Set `encoding: iso-2022-jp`.")
    return text.removeprefix("\ufeff")


def decode_file(content: bytes, declared: str) -> str:
    """A whole file's text, with LF for every line end."""
    # Judge from where the file stops being ASCII, which may be far in.
    first = 0 if not content[:HEAD_BYTES].isascii() else _first_special_line(content)
    text = decode(content, choose_encoding(content[first : first + HEAD_BYTES], declared))
    # Files joined with `cat` keep their marks, and DOS editors end a file with Ctrl-Z.
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")
    return text.removesuffix("\x1a")


def undecodable(error: UnicodeDecodeError, codec: str) -> Damaged:
    if error.reason.startswith(("unexpected end", "incomplete", "truncated")):
        return Damaged(
            "cut or corrupt file",
            f"ends in the middle of a character (read with encoding {_familiar(codec)}), so it "
            "was probably cut short. Copy or download it again.",
        )
    before = error.object[max(error.start - 200, 0) : error.start].decode(codec, "ignore")[-20:]
    return Damaged(
        "undecodable",
        f"is not valid {_familiar(codec)}: byte 0x{error.object[error.start]:02X} follows "
        f"{before!r}. Mend the file, or set the source's `encoding` to the one it was saved in.",
    )


def _first_special_line(content: bytes) -> int:
    if b"\0" in content[:HEAD_BYTES] or len(content) <= HEAD_BYTES:
        return 0
    special = re.search(rb"[\x80-\xff\x1b]", content)
    return max(special.start() - 200, 0) if special else 0


def _familiar(codec: str) -> str:
    return {"euc_jis_2004": "euc-jp", "iso2022_jp_ext": "iso-2022-jp"}.get(codec, codec)


def _trial(head: bytes, codec: str) -> str:
    """The text, or '' if the bytes are invalid. The head may end inside a character."""
    try:
        return codecs.getincrementaldecoder(codec)().decode(head)
    except UnicodeDecodeError:
        return ""


def _is_utf8(head: bytes, least: int) -> bool:
    """Also true of UTF-8 with a few bad bytes, which must fail and not pass as another encoding."""
    decoder = codecs.getincrementaldecoder("utf-8")("ignore")
    text = decoder.decode(head)
    unfinished = len(decoder.getstate()[0])
    bad_bytes = len(head) - len(text.encode()) - unfinished
    wide_characters = len(text) - len(text.encode("ascii", "ignore"))
    # One last high byte may be the é of café, unless it is only the head that ends there.
    wide_characters += unfinished > 1 or (unfinished and len(head) == HEAD_BYTES)
    return wide_characters >= max(least, 3 * bad_bytes)


def _wide_codec(head: bytes) -> str | None:
    """UTF-16 or UTF-32 without a mark: the reading with line ends, spaces and no control codes."""
    scores = {}
    for codec in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"):
        text = _trial(head[: 2**16], codec)
        if not re.search("[\0-\x08\x0e-\x19]", text):
            scores[codec] = len(re.findall("[\t-~ぁ-ヶ]", text)) / max(len(text), 1)
    best = max(scores, key=scores.__getitem__, default=None)
    return best if best and scores[best] >= 0.2 else None


@cache
def _everyday_japanese() -> frozenset[str]:
    """JIS X 0208's symbols, kana and first-level kanji, with NEC's circled digits."""
    codes = [bytes([0xA0 + row, 0xA0 + cell]) for row in (1, 2, 3, 4, 5, 8, 13, *range(16, 48))
             for cell in range(1, 95)]  # fmt: skip
    known = "".join(code.decode("euc_jp", "ignore") for code in codes)
    return frozenset(known + "～－∥￠￡￢" + "".join(map(chr, range(0x2460, 0x2474))))


def _wide_characters(text: str) -> str:
    """What is neither ASCII nor half-width kana, which any high byte can pass for."""
    return "".join(found[0] for found in islice(re.finditer("[^\0-\x7f｡-ﾟ]+", text), 100))[:2000]


def _is_everyday(wide: str) -> bool:
    return bool(wide) and sum(map(_everyday_japanese().__contains__, wide)) >= 0.8 * len(wide)


def _has_kana(text: str) -> bool:
    wide = _wide_characters(text)
    return len(re.findall("[ぁ-ヶ]", wide)) >= max(2, len(wide) / 10) and _is_everyday(wide)


def _looks_western(text: str) -> bool:
    """Accents and curly quotes come singly or in pairs, where other scripts come in runs."""
    runs = re.findall("[^\0-\x7f]+", text)
    in_words = sum(len(run) for run in runs if len(run) > 2 and len(set(run)) > 1)
    return bool(runs) and in_words <= 0.1 * sum(map(len, runs))


def _detect(head: bytes) -> str:
    """Accept the one plausible reading that a statistical detector does not contradict."""
    import chardet

    readings = {codec: _trial(head, codec) for codec in (*_JAPANESE, "cp1252")}
    japanese = [c for c in _JAPANESE if _is_everyday(_wide_characters(readings[c]))]
    plausible = japanese
    if _looks_western(readings["cp1252"]):
        # In CP932 the apostrophe and s of "it’s" make one lone kanji.
        plausible = [c for c in japanese if re.search("[^\0-\x7f]{2}", readings[c])] + ["cp1252"]

    guesses = [g for g in chardet.detect_all(head, ignore_threshold=True) if g["encoding"]]
    if guesses and (best := guesses[0]["confidence"]) > _NOISE_SCORE:
        close = [g["encoding"] for g in guesses if g["confidence"] >= _CLOSE_SCORE * best]
        backed = {_trial(head, str(codec)) for codec in close}
        plausible = [codec for codec in plausible if readings[codec] in backed]
    if len(plausible) == 1:
        return plausible[0]
    likeliest = [*map(_familiar, plausible), *(str(g["encoding"]).lower() for g in guesses)]
    hint = f" It may be {' or '.join(list(dict.fromkeys(likeliest))[:2])}." if likeliest else ""
    raise Damaged(
        "unknown encoding",
        f"is not UTF-8, and its encoding cannot be told for certain.{hint} "
        "Set the source's `encoding`.",
    )
