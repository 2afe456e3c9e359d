"""Held-out text that is new to the model, varied, or the user's own."""

import random
from pathlib import Path

import pytest

from fugaku_llm.config.load import load_settings
from fugaku_llm.dag.plan import Plan
from fugaku_llm.errors import UserError
from tests.corpus.harness import build, english, japanese, plan, source, texts, warnings

pytestmark = pytest.mark.usefixtures("workdir")

MODERN = {"heldout_apart": True, "heldout_passages": True}


def edition(text, seed):
    """Wrapped anew, with every sixtieth letter changed."""
    letters, rng = list(text), random.Random(seed)
    for at in range(rng.randrange(60), len(letters), 60):
        letters[at] = "ゐ"
    return "\n".join("".join(letters[at : at + 35]) for at in range(0, len(letters), 35))


def sides(planned, *names):
    return ([t for name in names for t in texts(planned, name, s)] for s in ("train", "valid"))


def shared(held, train):
    """The share of the held-out runs of twenty letters that training has too."""
    known = "".join("".join(train).split())
    runs = [
        t[at : at + 20]
        for t in ("".join(t.split()) for t in held)
        for at in range(0, len(t) - 20, 20)
    ]
    return sum(run in known for run in runs) / len(runs)


@pytest.mark.parametrize("copied", [0.3, 1.0])
def test_near_copies_stay_on_one_side_even_across_sources(copied):
    works = [japanese(seed) for seed in range(200)]
    copies = [edition(text, n) for n, text in enumerate(works[: int(200 * copied)])]
    sources = [source("new", works + copies[::2]), source("old", copies[1::2])]
    train, held = sides(build(sources, heldout_share=0.1), "new", "old")
    assert shared(held, train) > 0.15
    train, held = sides(build(sources, heldout_share=0.1, **MODERN), "new", "old")
    assert shared(held, train) == 0 and 0.07 < len(held) / len(works + copies) < 0.2
    assert sorted(train + held) == sorted(works + copies)


def test_a_story_inside_an_anthology_stays_in_training():
    stories = [japanese(seed) for seed in range(100)]
    planned = build([source("a", [*stories, "".join(stories[:60])])], heldout_share=0.1, **MODERN)
    assert (held := texts(planned, "a", "valid")) and set(held) <= set(stories[60:])


def test_boilerplate_ties_no_documents_together():
    pages = [english(0, 4) + english(seed) for seed in range(1, 200)]
    assert 5 <= len(texts(build([source("a", pages)], **MODERN), "a", "valid")) <= 9


def test_a_source_of_one_template_says_why_it_has_no_score():
    with warnings() as said:
        planned = build([source("a", [f"{english(0)} {n}" for n in range(50)])], **MODERN)
    assert not texts(planned, "a", "valid") and "too repetitive" in said[0]


@pytest.mark.parametrize("seed", range(4))
def test_no_document_dominates_and_the_parts_change_nothing(seed):
    rng = random.Random(seed)
    works = [english(n, int(rng.paretovariate(0.8) * 8) % 5000 + 1, ".\n") for n in range(400)]
    sources = [source("a", works)]
    held = texts(build(sources, heldout_share=0.1, **MODERN), "a", "valid")
    total = sum(map(len, held))
    assert max(map(len, held)) <= total / 8 and 0.1 <= total / sum(map(len, works)) < 0.12
    in_parts = build(sources, heldout_share=0.1, part_bytes=100_000, **MODERN)
    assert texts(in_parts, "a", "valid") == held


@pytest.mark.parametrize("keys", [MODERN, {"heldout_passages": True}], ids=str)
@pytest.mark.parametrize(
    "text", [english(1, 4000, ".\n"), japanese(1, 2000)], ids=["lines", "none"]
)
def test_one_text_file_gives_passages_and_loses_nothing(text, keys):
    Path("book.txt").write_text(text, encoding="utf-8")
    sources = [{"name": "a", "path": "book.txt"}]
    assert not texts(build(sources), "a", "valid")
    train, held = sides(build(sources, **keys), "a")
    assert len(held) >= 5 and 0.025 < sum(map(len, held)) / len(text) < 0.05
    assert "".join(sorted(train + held, key=text.index)) == text


@pytest.mark.parametrize("keys", [{}, MODERN, {"heldout_share": 0}], ids=str)
def test_a_source_names_its_own_validation_files(keys):
    Path("data").mkdir()
    own, given = [english(n) for n in range(40)], [english(99), "short  one"]
    source("data/train", own), source("data/dev", given)
    sources = [{"name": "a", "path": "data", "valid": "data/dev.jsonl", "language": "en"}]
    planned = build([*sources, source("b", own)], ["normalize"], **keys)
    assert [len(side) for side in sides(planned, "a")] == [40, 2]
    assert texts(planned, "a", "valid") == given
    assert not keys.get("heldout_apart") or not texts(planned, "b", "valid")
    source("data/dev", given[:1])
    assert plan([*sources, source("b", own)], ["normalize"], **keys).outputs != planned.outputs


@pytest.mark.parametrize(("valid", "said"), [("a.jsonl", "leaves none"), ("gone.txt", "gone.txt")])
def test_validation_files_that_cannot_serve_are_refused(valid, said):
    with pytest.raises(UserError, match=said):
        plan([source("a", ["text"], valid=valid)])


def test_no_other_source_trains_on_validation_files():
    with pytest.raises(UserError, match=r"'b' would train on .*b.jsonl"):
        plan([source("a", ["text"], valid="b.jsonl"), source("b", ["other"])])


def test_editing_validation_files_scores_again_and_trains_nothing():
    config, plans = {"sources": [source("a", ["text"], valid="dev.jsonl")]}, []
    for text in ("one", "another"):
        source("dev", [text])
        plans.append(Plan.of(load_settings(overrides=config | {"evaluate": {"checkpoints": [5]}})))
    old, new = plans
    assert old.train.artifact == new.train.artifact and old.tokens.mixture != new.tokens.mixture
    assert (
        old.evaluation != new.evaluation and old.scores.results.keys() != new.scores.results.keys()
    )
