import re

import pytest

from fugaku_llm.corpus.readers import aozora, gutenberg
from tests.corpus.readers.reading import read_source, texts_of

RULE = "-" * 55


@pytest.mark.parametrize(
    ("marked", "plain"),
    [
        ("吾輩《わがはい》は一｜疋《ぴき》", "吾輩は一疋"),
        ("［＃３字下げ］一［＃「一」は中見出し］", "一"),
        ("※［＃「てへん＋劣」、第3水準1-84-77］《むし》る", "挘る"),
        ("※［＃「口＋堯」、U+5635、71-7］", "嘵"),
        ("※［＃「廴＋囘」、第4水準2-12-11］", "𢌞"),
        ("※［＃「王＋某」、12-3-4］", "〓"),
        ("お前※［＃小書き平仮名ん、134-7］とこ", "お前んとこ"),
        ("※［＃二の字点、1-2-22］［＃「※［＃二の字点、1-2-22］」に傍点］", "〻"),
        ("※［＃始め二重山括弧、1-1-52］引用※［＃終わり二重山括弧、1-1-53］", "《引用》"),
        ("寺（［＃割り注］京都［＃割り注終わり］）", "寺（京都）"),
        ("寺［＃割り注］奈良［＃割り注終わり］", "寺（奈良）"),
        ("〔cafe'〕と〔以下空白〕、いろ／＼", "caféと〔以下空白〕、いろ〳〵"),
    ],
)
def test_aozora_notation(marked, plain):
    assert aozora.body_of(marked) == plain


@pytest.mark.parametrize(
    ("legend", "footer"),
    [
        (f"{RULE}\n【テキスト中に現れる記号について】\n\n《》：ルビ\n{RULE}\n", "底本：「全集」"),
        (f"［表記について］\n●ルビは《》で示す。\n{RULE}", f"{RULE}\n●入力者注\n※１　注\n底本：某"),
        ("", "［＃本文終わり］\n入力：某"),
    ],
)
def test_aozora_legend_and_colophon(legend, footer):
    content = f"題\n作者\n\n{legend}\n　本文です。\n\n\n{footer}\n".replace("\n", "\r")
    assert texts_of("a.txt", content.encode("cp932"), format="aozora") == [
        "題\n作者\n\n　本文です。"
    ]


def test_an_authors_own_rules_are_no_legend():
    text = f"題\n\n{RULE}\n一について\n{RULE}\n本文"
    assert aozora.body_of(text) == text


@pytest.mark.parametrize(
    ("start", "end"),
    [
        ("*** START OF THE PROJECT GUTENBERG EBOOK X ***", "*** END OF THE PROJECT GUTENBERG X"),
        ("***START OF THIS PROJECT GUTENBERG EBOOK A LONG\nTITLE***", "End of Project Gutenberg's"),
        ("*END*THE SMALL PRINT! FOR PUBLIC DOMAIN ETEXTS*END*", "End of the Project Gutenberg"),
    ],
)
def test_gutenberg_markers(start, end):
    book = "TITLE\n\n\n  Call me\n  Ishmael."
    text = f"Licence\n\n{start} \n\nProduced by volunteers\n\n{book}\n\n{end}\n\nMore licence"
    assert gutenberg.body_of(text) == book


def test_published_aozora_texts_keep_no_markup(real_data):
    documents, skipped = read_source(path=str(real_data / "ja/aozora"), format="aozora")
    assert (len(documents), skipped) == (985, {})
    markup = ("\ufffd", "\r", "《", "》", "｜", "［＃", "底本", "青空文庫", "記号について")
    assert [(d.id, sign) for d in documents for sign in markup if sign in d.text] == []
    assert sum(len(document.text) for document in documents) > 7_300_000


def test_published_gutenberg_texts_keep_no_licence(real_data):
    documents, _ = read_source(path=str(real_data / "en/gutenberg"), format="gutenberg")
    books = {document.id: document.text for document in documents}
    assert len(books) == 9
    assert [id for id, text in books.items() if re.search("(?i)gutenberg|\ufeff|\r", text)] == []
    assert books["84-0.txt"].startswith("Frankenstein;")
    assert books["84-0.txt"].endswith("lost in darkness and distance.")
