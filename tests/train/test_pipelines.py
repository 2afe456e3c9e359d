"""Every schedule against one process, in real ranks."""

import shutil
from dataclasses import dataclass, replace

import numpy as np
import pytest

from fugaku_llm.config.load import load_settings
from fugaku_llm.config.model import ModelSettings
from fugaku_llm.config.parallel import ParallelSettings
from fugaku_llm.config.train import TrainSettings
from fugaku_llm.errors import UserError
from fugaku_llm.kernels.native import supported_instruction_sets
from fugaku_llm.train.engine.schedules import schedule_for
from fugaku_llm.train.launch.supervisor import launch
from fugaku_llm.train.verify import Trial
from tests.train.runs import Run

FULL = pytest.mark.full
SPLIT, INTERLEAVED = {"schedule": "zero_bubble"}, {"schedule": "interleaved"}
LLAMA, UNTIED = {"family": "qwen3", "kv_heads": 1}, {"family": "llama", "tie_embeddings": False}


def trial_of(layout, model=None, count=7, steps=6, **train):
    parallel = ParallelSettings(**{"pipeline": 2, "data": 1} | layout)
    trial = Trial.of(
        TrainSettings(**train), parallel, 0.1, model and ModelSettings(**model).shape()
    )
    batch = {"global_batch": count * parallel.data, "micro_batch": 1, "steps": steps}
    return replace(trial, train=trial.train.model_copy(update=batch))


def passes(trial, work=None):
    return launch(work or trial, trial.train, trial.parallel)["passed"]


@pytest.mark.parametrize(
    ("layout", "model", "train"),
    [
        (SPLIT | {"tensor": 2, "recompute": (0,)}, LLAMA, {"optimizer": "muon"}),
        (INTERLEAVED | {"pipeline": 3, "chunks": 3}, None, {}),
        (SPLIT | {"data": 2}, None, {"kernels": "torch"}),
        pytest.param(SPLIT | {"pipeline": 8}, None, {}, marks=FULL),
        pytest.param(SPLIT | {"pipeline": 4, "chunks": 5, "data": 2}, UNTIED, {}, marks=FULL),
        pytest.param(SPLIT | {"pipeline": 3, "chunks": 1}, LLAMA, {}, marks=FULL),
        pytest.param(SPLIT | {"pipeline": 1, "data": 2}, None, {}, marks=FULL),
        pytest.param(INTERLEAVED | {"pipeline": 8, "recompute": True}, LLAMA, {}, marks=FULL),
        pytest.param(INTERLEAVED | {"tensor": 3}, UNTIED, {"optimizer": "muon"}, marks=FULL),
        pytest.param(INTERLEAVED | {"collectives": "native"}, None, {}, marks=FULL),
    ],
    ids=str,
)
def test_seven_micro_batches_match_one_process(layout, model, train):
    assert passes(trial_of(layout, model, **train))


@pytest.mark.skipif(not supported_instruction_sets(narrow=True), reason="needs 16-bit instructions")
def test_so_do_16_bit_products():
    assert passes(replace(trial_of(SPLIT), narrow=True))


def test_a_chunk_may_be_empty():
    trial = trial_of(SPLIT | {"chunks": 3}, count=2)
    model = trial.architecture.model_copy(update={"layers": 5, "vocab_size": 3000})
    assert 0 in schedule_for(model, trial.parallel, 2).blocks[1:-1]
    assert passes(replace(trial, architecture=model))


@dataclass(frozen=True)
class InSmallBuckets:
    trial: Trial

    def __call__(self, rank):
        from fugaku_llm.train.engine import sharded

        sharded._LEAST_BUCKET_VALUES, early, step = 1000, [], sharded.ShardedOptimizer.step

        def counting_step(self):
            early.append(sum(bool(each._reduction) for each in self._buffers))
            step(self)

        sharded.ShardedOptimizer.step = counting_step
        result = self.trial(rank)
        return {"passed": result.get("passed") and min(early) > 1}


@pytest.mark.parametrize(
    ("layout", "model"), [(SPLIT, None), ({"pipeline": 1, "tensor": 2}, UNTIED)], ids=str
)
def test_gradients_start_to_travel_before_backward_ends(layout, model):
    trial = trial_of(layout | {"data": 2}, model, count=2)
    assert passes(trial, InSmallBuckets(trial))


@FULL
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_16_bit_weights_learn_alike_on_any_schedule(precision, workdir):
    curves = []
    for layout in ({}, INTERLEAVED):
        settings = {"model": {"layers": 3}, "train": {"precision": precision}}
        run = Run.of(parallel={"pipeline": 2} | layout, **settings).train()
        curves.append(np.array(run.curve(), float))
        shutil.rmtree(run.folder.path)
    np.testing.assert_allclose(*curves, rtol=2e-2)


def test_a_run_may_change_its_schedule_when_it_resumes(workdir):
    def run_of(layout):
        return Run.of(parallel={"pipeline": 2} | layout, model={"layers": 3})

    first = run_of(SPLIT).train()
    assert "Pipeline: zero_bubble with 2 chunks." in first.log()
    expected = np.array(first.curve(), float)
    shutil.copytree(first.folder.checkpoint(8), "saved")
    shutil.rmtree(first.folder.path)
    shutil.copytree("saved", first.folder.checkpoint(8))
    assert "Resuming from step 8" in run_of({}).train().log()
    np.testing.assert_allclose(np.array(first.curve(), float), expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("parallel", "message"),
    [
        ({"chunks": 2}, "parallel.chunks.*schedule: interleaved"),
        (SPLIT | {"pipeline": 2, "chunks": 3}, "parallel.chunks.*at most 2"),
        ({"schedule": "zero-bubble"}, "parallel.schedule.*zero_bubble"),
    ],
)
def test_a_schedule_that_cannot_be_is_refused_with_its_fix(parallel, message):
    with pytest.raises(UserError, match=message):
        load_settings(overrides={"parallel": parallel})
