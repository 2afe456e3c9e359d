import pytest

from fugaku_llm.evaluate import overlap
from fugaku_llm.shards.mixture import Mixture
from tests.shards.tiny import build_tiny, prose


def test_the_overlap_is_that_of_a_plain_search(workdir, monkeypatch):
    monkeypatch.setattr(overlap, "_READ_TOKENS", 500)
    monkeypatch.setattr(overlap, "_HASHED_TOKENS", 64)
    train = {"en": prose("en"), "ja": prose("ja"), "none": prose("en", 3, seed=5)}
    valid = {"en": [*prose("en", 4, seed=1), train["ja"][7], train["en"][0]], "ja": ["猫"]}
    mixture = Mixture(build_tiny(train, valid, parts=3).mixture, 16, seed=1)
    known = set()
    for ids in (stream.read(0, len(stream)).tolist() for stream in mixture.streams):
        known |= {tuple(ids[at : at + 20]) for at in range(len(ids) - 19)}
    ids = mixture.heldout("en").read(0, 10**6).tolist()
    starts = [at for at in range(len(ids)) if tuple(ids[at : at + 20]) in known]
    expected = len({at + n for at in starts for n in range(20)}) / len(ids)
    found = overlap.describe_heldout(mixture, 80, threads=2)
    assert found.keys() == {"en", "ja"} and 0.1 < expected < 0.6
    assert found["en"]["overlap"] == pytest.approx(expected) and found["en"]["documents"] == 6
    assert found["ja"] == {"documents": 1, "largest": 1.0, "overlap": 0.0}
    next(workdir.glob("store/overlaps/*")).write_text("{")
    assert overlap.describe_heldout(mixture, 80, threads=1) == found
    assert overlap.describe_heldout(mixture, 0, threads=1)["en"]["overlap"] == 0
