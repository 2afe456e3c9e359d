"""`train.precision: auto`: its choice, its record, and training on 16-bit products."""

from dataclasses import dataclass
from functools import partial

import pytest
import torch

from fugaku_llm.config.model import ModelSettings
from fugaku_llm.config.parallel import ParallelSettings
from fugaku_llm.config.train import TrainSettings
from fugaku_llm.kernels.native import supported_instruction_sets
from fugaku_llm.train.launch.supervisor import launch
from fugaku_llm.train.run import prepare_run
from fugaku_llm.train.verify import standard_layouts, verify_layout
from tests.train.runs import Meddling, Run
from tests.train.test_resume import finish_and_forget, leave_alone, terminate_at

NARROW = supported_instruction_sets(narrow=True)
needs_16_bits = pytest.mark.skipif(not NARROW, reason="needs 16-bit instructions")
AUTO = {"precision": "auto"}
pytestmark = pytest.mark.usefixtures("workdir")


@dataclass(frozen=True)
class Measuring:
    """Trains as if each rank had measured these times."""

    work: Meddling
    times: list

    def __call__(self, rank):
        from fugaku_llm.kernels import trial

        trial.relative_times = lambda threads: self.times[rank.number]
        return self.work(rank)


def train(run, times, stop=None):
    prepare_run(run.task)
    work = Meddling(run.task, partial(terminate_at, stop) if stop else leave_alone)
    launch(Measuring(work, times), run.settings.train, run.settings.parallel)
    return [(choice.step, choice.instruction_set) for choice in run.folder.precision_choices()]


def test_where_one_rank_lacks_the_instruction_all_train_exactly_as_in_fp32():
    plain = Run.of(parallel={"data": 2}).train()
    run = Run.of(parallel={"data": 2}, train=AUTO)
    assert train(run, [{"sve_bf16": 0.1}, {}]) == [(0, None)]
    assert run.curve() == plain.curve() and not plain.folder.precision.exists()


@needs_16_bits
def test_ranks_decide_by_their_mean_and_a_resumed_run_keeps_the_choice():
    run, name = Run.of(parallel={"data": 2}, train=AUTO), NARROW[0]
    assert train(run, [{name: 1.1}, {name: 0.3}], stop=3) == [(0, name)]
    assert train(run, [{name: 3.0}] * 2) == [(0, name)]


def test_a_run_that_began_in_fp32_stays_there_on_a_faster_machine():
    run = Run.of(train=AUTO)
    train(run, [{}], stop=3)
    assert train(run, [{"sve_bf16": 0.1}]) == [(0, None)]


@needs_16_bits
def test_a_run_that_moves_to_a_machine_without_its_format_says_so(capfd):
    run, name = Run.of(train=AUTO), NARROW[0]
    train(run, [{name: 0.3}], stop=3)
    assert train(run, [{}]) == [(0, name), (3, None)]
    assert "which cannot run here" in run.log() + capfd.readouterr().err
    assert len(run.column("loss")) == 12


@needs_16_bits
@pytest.mark.parametrize("family", [pytest.param("gpt2", marks=pytest.mark.full), "qwen3"])
def test_reruns_and_resumed_runs_give_the_same_bits(family):
    sections = {"model": {"family": family}, "parallel": {"tensor": 2, "pipeline": 2}}
    run, times = Run.of(train=AUTO | {"micro_batch": 2}, **sections), [{NARROW[0]: 0.3}] * 4
    train(run, times)
    curve, weights = finish_and_forget(run)
    train(run, times, stop=6)
    train(run, times)
    assert run.curve() == curve and torch.equal(run.weights(), weights)
    wide = Run.of(**sections).train().column("loss")
    assert run.column("loss") != wide and run.column("loss") == pytest.approx(wide, 2e-3)


@needs_16_bits
@pytest.mark.parametrize("family", ["gpt2", "qwen3"])
@pytest.mark.parametrize(
    "layout",
    [
        pytest.param(layout, marks=[] if layout.zero == 3 else pytest.mark.full)
        for layout in standard_layouts(ParallelSettings())
    ],
    ids=lambda layout: f"{layout}, ZeRO {layout.zero}",
)
def test_a_layout_stays_near_one_process_in_fp32(layout, family):
    like = ModelSettings(family=family, **({"kv_heads": 1} if family != "gpt2" else {})).shape()
    layout = layout.model_copy(update={"recompute": True})
    result = verify_layout(TrainSettings(), layout, 0.1, like, narrow=True)
    print(layout, family, result["loss_error"], result["grad_norm_error"])
    assert result["passed"] and "16" in result["kernels"] and result["loss_error"] > 1e-6
