"""Every layout against one process."""

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from fugaku_llm.config.model import ModelSettings
from fugaku_llm.config.parallel import ParallelSettings
from fugaku_llm.config.train import TrainSettings
from fugaku_llm.train.launch.supervisor import launch
from fugaku_llm.train.verify import Trial, standard_layouts, verify_layout

LAYOUTS = standard_layouts(ParallelSettings())
FULL = pytest.mark.full


def name(layout):
    return f"tp{layout.tensor}-pp{layout.pipeline}-dp{layout.data}-zero{layout.zero}"


def check(layout, dropout=0.1, **train):
    result = verify_layout(TrainSettings(**train), layout, dropout)
    assert result["loss_error"] < 1e-4 and result["grad_norm_error"] < 1e-4
    assert result["clipped_steps"] == 20 and result["passed"]
    return result


@pytest.mark.parametrize("layout", LAYOUTS, ids=name)
@pytest.mark.parametrize(
    ("recompute", "dropout"),
    [
        (True, 0.1),
        pytest.param(False, 0.0, marks=FULL),
        pytest.param(False, 0.1, marks=FULL),
        pytest.param(True, 0.0, marks=FULL),
    ],
)
def test_a_layout_matches_one_process(layout, recompute, dropout):
    check(layout.model_copy(update={"recompute": recompute}), dropout)


@pytest.mark.parametrize(
    "layout",
    [
        ParallelSettings(tensor=2, data=2, zero=3),
        ParallelSettings(tensor=2, data=2, zero=2),
        ParallelSettings(pipeline=2, data=3, recompute=(0,)),
    ],
    ids=name,
)
def test_mixed_layouts_without_dropout(layout):
    check(layout, dropout=0.0)


@pytest.mark.parametrize(
    ("layout", "model"),
    [
        ({"tensor": 2, "pipeline": 2, "data": 1}, {"family": "qwen3", "kv_heads": 1}),
        pytest.param({"tensor": 2, "zero": 3}, {"family": "qwen3"}, marks=FULL),
        pytest.param({"tensor": 3}, {"family": "qwen2", "tie_embeddings": False}, marks=FULL),
        pytest.param({"zero": 2}, {"family": "mistral", "sliding_window": 9}, marks=FULL),
    ],
    ids=str,
)
def test_the_llama_family_with_recomputation_and_dropout(layout, model):
    parallel, like = ParallelSettings(**layout, recompute=True), ModelSettings(**model).shape()
    assert Trial.of(TrainSettings(), parallel, 0.1, like).architecture.family == model["family"]
    assert verify_layout(TrainSettings(), parallel, 0.1, like)["passed"]


def test_pytorchs_kernels_and_gloos_collectives():
    result = check(ParallelSettings(pipeline=2, data=2, collectives="native"), kernels="torch")
    assert "PyTorch" in result["kernels"] and "Gloo's own" in result["collectives"]


def test_the_three_stage_trial_is_uneven():
    trial = Trial.of(TrainSettings(), ParallelSettings(pipeline=3, data=1), 0.0)
    assert len(set(trial.architecture.blocks_per_stage(3))) > 1


@dataclass(frozen=True)
class WithoutGradientSums:
    trial: Trial

    def __call__(self, rank):
        from fugaku_llm.model.tensor_parallel import TensorGroup

        TensorGroup.enter = lambda self, x: x
        return self.trial(rank)


def test_the_check_notices_a_missing_all_reduce():
    trial = Trial.of(TrainSettings(), ParallelSettings(tensor=2, data=1), 0.0)
    assert not launch(WithoutGradientSums(trial), trial.train, trial.parallel)["passed"]


@pytest.mark.parametrize(
    ("launcher", "transport", "name"),
    [("mpiexec", "mpi", "MPI"), ("torchrun", "auto", "shared memory")],
)
def test_under_a_real_launcher(workdir, launcher, transport, name):
    if not (Path(sys.executable).with_name(launcher).exists() or shutil.which(launcher)):
        pytest.skip(f"needs {launcher}")
    result = check(ParallelSettings(data=2, launcher=launcher, transport=transport))
    assert f"over {name}" in result["collectives"]
