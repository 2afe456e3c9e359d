import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fugaku_llm.bench.learn.lean import LeanTrainer
from fugaku_llm.bench.learn.search import shortest_run
from fugaku_llm.config.load import load_settings
from fugaku_llm.model.families import architecture_for
from fugaku_llm.model.weights import RandomWeights
from fugaku_llm.train.launch.supervisor import launch
from tests.workflow.project import Project

SETTINGS = load_settings(
    overrides={
        "recipe": "modern",
        "model": {"layers": 2, "hidden": 64, "context": 16},
        "train": {"steps": 8, "precision": "fp32"},
        "parallel": {"data": 1},
    }
)


@given(st.integers(30, 500), st.floats(0.05, 0.15))
def test_the_search_returns_a_run_that_it_saw_reach_the_target(needed, slope):
    found = shortest_run(lambda steps: (steps / needed) ** -slope, 1.0, guess=60, most=600)
    assert needed <= found.steps <= 1.11 * needed and found.score <= 1


def test_a_target_out_of_reach_gives_no_figure():
    assert shortest_run(lambda steps: float("nan"), 1.0, guess=60, most=600).steps is None


def both_losses(rank):
    from fugaku_llm.train.trainer import Trainer

    model, losses = architecture_for(SETTINGS.model, 40), []
    lean = LeanTrainer(model, SETTINGS.train, autocast=False, compiled=False)
    for trainer in (lean, Trainer(model, SETTINGS.train, SETTINGS.parallel)):
        trainer.load(RandomWeights(model, 1, 0.02, "fan_in"))
        steps = [trainer.step(lambda n: (n + np.arange(17)) * n % 40) for _ in range(8)]
        losses.append([getattr(step, "loss", step) for step in steps])
    return losses


def test_the_lean_peer_does_the_same_work(workdir):
    theirs, ours = launch(both_losses, SETTINGS.train, SETTINGS.parallel)
    assert theirs == pytest.approx(ours, rel=5e-3) and ours[-1] < 0.9 * ours[0]


@pytest.mark.full
def test_the_command(tmp_path):
    project = Project.create(tmp_path)
    project.configure(train={"steps": 60})
    output = project.cli("bench", "learn", "my.yaml", "--seeds", "1", "--rounds", "2", "--json")
    result = json.loads(output[output.index("{") :])
    rows = {row["contender"]: row for row in result["rows"]}
    assert rows["modern"]["bits_per_byte"] <= rows["fugaku"]["bits_per_byte"]
    ratio = rows["fugaku"]["seconds"] / rows["modern"]["seconds"]
    assert result["speedup"] == pytest.approx(ratio, abs=1e-3) and rows["modern"]["steps"] < 60
