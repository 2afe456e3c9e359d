import pytest

from tests.corpus.harness import build, rows, source, texts, warnings

pytestmark = pytest.mark.usefixtures("workdir")


def sized(sizes, tag="text"):
    return [f"{tag} {number} ".ljust(size, "x") for number, size in enumerate(sizes)]


def held_bytes(built, name):
    return sum(map(len, texts(built, name, "valid")))


def test_the_share_is_met_and_every_document_lands_once():
    documents = sized([100] * 2000)
    built = build([source("a", documents)], heldout_share=0.05)
    assert held_bytes(built, "a") == 10_000
    assert sorted(texts(built, "a")) == sorted(documents)


def test_a_large_source_holds_out_no_more_than_the_cap():
    assert held_bytes(build([source("a", sized([100] * 2000))], heldout_bytes=500), "a") == 500


def test_the_split_does_not_depend_on_the_order_of_documents():
    documents = sized([100] * 500)
    forward = texts(build([source("a", documents)]), "a", "valid")
    assert texts(build([source("a", documents[::-1])]), "a", "valid") == forward[::-1]


STAGES = """
from dataclasses import replace

def shout(documents):
    for document in list(documents)[::-1]:
        yield replace(document, text=document.text.upper())
    yield replace(document, id="added", text="added")
"""


@pytest.mark.parametrize("stage", [{"use": "normalize", "form": "NFKC"}, "mine.py:shout"])
def test_by_the_original_text_rewriting_every_document_moves_none(workdir, stage):
    (workdir / "mine.py").write_text(STAGES)
    sources = [source("a", sized([100] * 400, "ｔext"))]

    def held(stages, **keys):
        built = build(sources, stages, heldout_share=0.1, **keys)
        return {row["id"] for row in rows(built, "a", "valid")}

    plain = held([])
    assert len(plain & held([stage])) < len(plain) / 2
    assert held([], heldout_by="original") == plain
    assert len(plain ^ held([stage], heldout_by="original")) <= 1 < len(plain)


def test_nine_books_give_up_the_shortest():
    books = sized([12_000, 4000, 8000, 10_000, 3800, 7000, 7100, 6000, 4500])
    assert texts(build([source("a", books)]), "a", "valid") == [books[4]]


def test_a_stray_note_among_books_is_not_all_that_is_held_out():
    assert held_bytes(build([source("a", sized([20] + [9000] * 8))]), "a") == 9020


@pytest.mark.parametrize("tag", "abcdef")
def test_one_long_document_is_never_what_a_source_loses(tag):
    documents = sized([50_000] + [100] * 5, tag)
    assert 0 < held_bytes(build([source("a", documents)], heldout_share=0.3), "a") <= 500


def test_three_documents_go_wholly_to_training_with_a_warning():
    small = sized([100] * 3)
    with warnings() as said:
        built = build([source("big", sized([100] * 8)), source("small", small)], heldout_share=0.5)
    assert texts(built, "small", "train") == small
    assert len(said) == 1 and "'small' is too small to split" in said[0]


def test_copies_fall_on_one_side_within_and_across_sources_without_dedup():
    documents = sized([100] * 400)
    sources = [source("a", documents * 2), source("b", documents[:12]), source("c", documents[::7])]
    built = build(sources, heldout_share=0.1)
    held = [set(texts(built, name, "valid")) for name in "abc"]
    trained = {text for name in "abc" for text in texts(built, name, "train")}
    assert all(held) and not set.union(*held) & trained
