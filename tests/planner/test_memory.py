"""The memory model against real ranks. Run with -s to see the figures."""

import subprocess
import sys
from dataclasses import replace

import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fugaku_llm.bundle import ROOT
from fugaku_llm.config.load import load_settings
from fugaku_llm.kernels.native import supported_instruction_sets
from fugaku_llm.kernels.plain import Kernels
from fugaku_llm.model.layers import Blueprint, whole_model
from fugaku_llm.model.tensor_parallel import TensorGroup
from fugaku_llm.planner.memory import rank_memory, stage_memory
from fugaku_llm.planner.workload import Workload
from tests.planner.measure import measure, workload

PRESET = ROOT / "config" / "presets" / "fugaku-13b.yaml"
LAYOUTS = [
    {},
    {"micro_batch": 1},
    {"tensor": 2, "dropout": 0.1},
    {"pipeline": 2, "micro_batch": 2, "recompute": [0]},
    {"pipeline": 2, "micro_batch": 1, "schedule": "interleaved"},
    {"pipeline": 2, "micro_batch": 1, "schedule": "zero_bubble"},
    {"data": 2},
    {"data": 2, "zero": 2},
    {"data": 2, "zero": 3},
    {"data": 2, "kernels": "torch"},
    {"family": "llama", "kv_heads": 2},
    {"family": "qwen3", "kv_heads": 1, "tensor": 2, "micro_batch": 2},
]


@given(st.integers(1, 5), st.sampled_from([1, 2, 3, 6]), st.integers(1, 5), st.integers(300, 900))
def test_the_stages_hold_what_the_real_model_does(layers, tensor, pipeline, vocab_size):
    pipeline = min(pipeline, layers)
    work = workload(layers, 384, 8, vocab_size, tensor=tensor, pipeline=pipeline)
    with torch.device("meta"):
        model = whole_model(Blueprint(work.architecture, Kernels(), TensorGroup(size=tensor)))
    tied_copy = model[0].weight.numel() * (pipeline > 1)
    real = sum(parameter.numel() for parameter in model.parameters()) + tied_copy
    assert sum(stage.parameters for stage in work.stages) == real


@given(st.sampled_from(["llama", "qwen2", "qwen3"]), st.sampled_from([1, 2, 3]), st.booleans())
def test_a_llamas_stages_hold_what_its_first_tensor_rank_does(family, tensor, tied):
    shape = {"family": family, "hidden": 60, "heads": 6, "kv_heads": 2, "mlp": 77}
    layout = {"tensor": tensor, "pipeline": 2}
    model = shape | {"tie_embeddings": tied}
    work = Workload.of(load_settings(overrides={"model": model, "parallel": layout}))
    with torch.device("meta"):
        real = whole_model(Blueprint(work.architecture, Kernels(), TensorGroup(size=tensor)))
    held = sum(each.numel() for each in real.parameters()) + tied * real[0].weight.numel()
    assert sum(stage.parameters for stage in work.stages) == held


def test_an_extended_vocabulary_is_counted():
    start = Workload.of(load_settings()).architecture
    settings = load_settings(overrides={"model": {"init_from": "a/b"}, "tokenizer": {"extend": 99}})
    assert Workload.of(settings, start).architecture.vocab_size == start.vocab_size + 99


@pytest.mark.full
@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_memory_is_within_15_percent_of_real_ranks(layout):
    work = workload(8, 512, 256, 8192, global_batch=4, **layout)
    planned, (_, peak) = rank_memory(work).total, measure(work, steps=2)
    print(f"{layout}: planned {planned / 1e6:.0f} MB, measured {peak / 1e6:.0f} MB")
    assert planned == pytest.approx(peak, rel=0.15)


@pytest.mark.full
@pytest.mark.parametrize(
    "changes", ["{}", "parallel: {schedule: zero_bubble, chunks: 5, recompute: false}"]
)
@pytest.mark.xdist_group("most of the memory")
def test_memory_is_within_15_percent_of_the_13b_models_largest_rank(changes, tmp_path):
    (extra := tmp_path / "changes.yaml").write_text(changes)
    work = Workload.of(load_settings([PRESET, extra]))
    planned = rank_memory(work)
    if psutil.virtual_memory().available < 1.2 * planned.total:
        pytest.skip(f"needs {1.2 * planned.total / 1e9:.0f} GB of free memory")
    stage = next(stage for stage in work.stages if stage_memory(work, stage) == planned)

    def needs_as_much(count):
        train = work.train.model_copy(update={"global_batch": count * work.parallel.data})
        shorter = replace(work, train=train)
        return stage_memory(shorter, shorter.stages[stage.number]).total >= 0.99 * planned.total

    # Further micro-batches only take the place of earlier ones.
    count = next(filter(needs_as_much, range(1, work.micro_batches + 1)))
    command = ["-m", "tests.planner.lone_rank", str(stage.number), str(count), PRESET, extra]
    output = subprocess.check_output([sys.executable, *command], cwd=ROOT, text=True)
    peak = int(output.split()[-1])
    print(f"stage {stage.number}: planned {planned.total:,} bytes, measured {peak:,}")
    assert planned.total == pytest.approx(peak, rel=0.15)


@pytest.mark.full
@pytest.mark.skipif(not supported_instruction_sets(narrow=True), reason="needs 16-bit instructions")
@pytest.mark.parametrize(
    "layout", [{}, {"family": "llama", "kv_heads": 2, "micro_batch": 4}], ids=str
)
def test_so_is_memory_with_16_bit_products(layout):
    work = workload(8, 512, 256, 8192, global_batch=16, precision="auto", **layout)
    work = replace(work, products="bf16")
    planned, (_, peak) = rank_memory(work).total, measure(work, steps=2)
    print(f"{layout}: planned {planned / 1e6:.0f} MB, measured {peak / 1e6:.0f}")
    assert planned == pytest.approx(peak, rel=0.15)
