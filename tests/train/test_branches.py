"""Warm-up, stable rate and decay: a longer run goes on from a shorter one."""

import shutil
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fugaku_llm.config.load import merge
from fugaku_llm.config.train import TrainSettings
from fugaku_llm.shards.mixture import Annealing, Mixture
from fugaku_llm.train.learning_rate import LearningRateSchedule
from fugaku_llm.train.run import prepare_run
from tests.shards.tiny import build_tiny
from tests.train.runs import Run

pytestmark = pytest.mark.usefixtures("workdir")

WSD = {
    "sources": [{"name": name, "path": "unread"} for name in ("en", "ja")],
    "model": {"family": "qwen3"},
    "train": {"schedule": "wsd", "optimizer": "muon"},
}


def run_of(steps, *, train=None, **others):
    return Run.of(**merge(WSD, {"train": {"steps": steps} | (train or {}), **others}))


@given(st.integers(1, 500), st.integers(0, 500), st.floats(0, 1), st.none() | st.integers(0, 60))
def test_the_stable_rates_never_follow_the_length(steps, more, share, warmup):
    keys = {"schedule": "wsd", "decay_share": share, "warmup_steps": warmup}
    short, long = (
        LearningRateSchedule.of(TrainSettings(steps=n, **keys), 8) for n in (steps, steps + more)
    )
    assert short.stable_steps <= long.stable_steps
    assert all(short.rate(n) == long.rate(n) for n in range(1, short.stable_steps + 1))
    assert all(0 < short.rate(n) <= short.lr for n in range(1, steps + 1))


@pytest.mark.parametrize(
    ("train", "data"),
    [
        ({"save_every": 7, "keep_checkpoints": 1, "decay_weights": {"ja": 1}}, 1),
        pytest.param({"save_every": 1, "precision": "auto"}, 2, marks=pytest.mark.full),
        pytest.param({"save_every": 1000}, 2, marks=pytest.mark.full),
    ],
    ids=str,
)
def test_40_steps_raised_to_70_equal_a_fresh_run(train, data):
    keys = {"train": train, "parallel": {"data": data}}
    short, raised = run_of(40, **keys).train(), run_of(70, **keys).train()
    assert "Resuming from step 32." in raised.log()
    assert raised.column("time")[:32] == short.column("time")[:32]
    curve, weights = raised.curve(), raised.weights()
    shutil.rmtree(short.folder.path), shutil.rmtree(raised.folder.path)
    fresh = run_of(70, **keys).train()
    assert "Resuming" not in fresh.log()
    assert fresh.curve() == curve and torch.equal(fresh.weights(), weights)


def test_only_sound_stable_steps_of_the_same_trunk_are_taken():
    first = run_of(20, train={"keep_checkpoints": 9}).train()
    assert first.folder.checkpoints() == [4, 8, 12, 16, 20]

    def taken(steps, **keys):
        prepare_run((run := run_of(steps, **keys)).task)
        found = run.folder.checkpoints()
        shutil.rmtree(run.folder.path)
        return found

    assert taken(100) == taken(21, train={"min_lr": 1e-4}) == [16]
    assert taken(12) == [8]
    assert taken(100, evaluate={"checkpoints": [4, 50]}) == [4, 16]
    assert taken(100, evaluate={"checkpoints": [10]}) == [8]
    assert taken(100, train={"lr": 1e-3}) == taken(100, train={"seed": 2}) == []
    assert taken(100, train={"schedule": "cosine"}) == []
    next(first.folder.checkpoint(16).glob("ranks-*/*")).write_bytes(b"damaged")
    assert taken(100) == [12]


def test_in_the_decay_each_source_goes_on_from_where_it_stood():
    data = build_tiny(weights={"en": 0.75, "ja": 0.25}).mixture
    mixed = Mixture(data, 16, 1, Annealing(40, {"en": 1, "ja": 4}))
    drawn = [mixed.sample(number).tolist() for number in range(90)]
    assert drawn[:40] == [sample.tolist() for sample in Mixture(data, 16, 1).first(40)]
    counts = Counter()
    for name in ("en", "ja"):
        alone = [s.tolist() for s in Mixture(data, 16, 1, Annealing(0, {name: 1})).first(60)]
        own = [sample for sample in drawn if sample in alone]
        assert own == alone[: len(own)]
        counts[name] = len(own)
    assert counts == {"en": 30 + 10, "ja": 10 + 40}
    assert mixed.table(90).share.tolist() == [40 / 90, 50 / 90]


def test_the_decay_mixture_begins_with_the_decay():
    run = run_of(10, train={"decay_steps": 3, "decay_weights": {"ja": 1}})
    mixture = run.task.open()[1]
    expected = Mixture(run.task.inputs.mixture, 16, 1, Annealing(7 * 8, {"ja": 1}))
    assert [s.tolist() for s in mixture.first(80)] == [s.tolist() for s in expected.first(80)]
