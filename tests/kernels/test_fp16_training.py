"""Training in A64FX's fp16 arithmetic, through the model that test_arm.py holds to QEMU's bits."""

import pytest
import torch
from threadpoolctl import threadpool_limits

from fugaku_llm.compiler import compile_library
from fugaku_llm.config.model import ModelSettings
from fugaku_llm.kernels import build, native
from fugaku_llm.kernels.library import Library
from fugaku_llm.kernels.tuned import TunedKernels
from fugaku_llm.model.families import architecture_for
from fugaku_llm.model.layers import Blueprint, share_of, whole_model
from fugaku_llm.model.weights import RandomWeights
from tests.kernels.toolchain import fp16_model

pytestmark = pytest.mark.full
STEPS, BATCH, CONTEXT = 400, 8, 128


@pytest.fixture(scope="module")
def modelled(tmp_path_factory):
    flags, files = fp16_model(native.supported_instruction_sets()[0])
    if "-mavx512fp16" not in flags:
        pytest.skip("the model is fast enough to train with only on AVX512_FP16")
    path = tmp_path_factory.mktemp("fp16") / "model.so"
    compile_library([*flags, "-I", str(build.SOURCES), *map(str, files)], path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(build, "build", lambda name: path)
        patch.setattr(native, "load", native.load.__wrapped__)
        patch.setattr(native, "supported_instruction_sets", lambda narrow=False: ["sve_fp16"])
        return Library(1, "sve_fp16")


def heldout_loss(library, family, text):
    shape = ModelSettings(family=family, layers=2, hidden=128, heads=2, context=CONTEXT)
    architecture = architecture_for(shape, 256)
    model = whole_model(Blueprint(architecture, TunedKernels(library)))
    weights = RandomWeights(architecture, seed=1, std=0.02)
    for parameter in model.parameters():
        parameter.data.copy_(weights.read(share_of(parameter).region).view_as(parameter))
    samples = torch.tensor(list(text)).unfold(0, CONTEXT + 1, CONTEXT)
    order = torch.randperm(len(samples) - 128, generator=torch.Generator().manual_seed(0))
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95))
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 2e-3, STEPS, pct_start=0.1, cycle_momentum=False
    )

    def loss_of(batch):
        return model((batch[:, :-1], batch[:, 1:], torch.tensor([0])))

    for step in range(STEPS):
        loss_of(samples[order[step * BATCH :][:BATCH]]).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step(), schedule.step(), optimizer.zero_grad()
    with torch.no_grad():
        return float(loss_of(samples[-128:]))


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_it_learns_real_text_as_well_as_fp32_with_no_loss_scale(modelled, real_data, family):
    files = sorted((real_data / "en/wikitext-2").iterdir(), key=lambda file: file.stat().st_size)
    text = files[-1].read_bytes()[:1_000_000]
    with threadpool_limits(1):
        wide, narrow = (heldout_loss(library, family, text) for library in (Library(1), modelled))
    print(f"{family}: {wide:.4f} in fp32, {narrow:.4f} in fp16, {narrow / wide - 1:+.3%}")
    assert wide < 2.6 and narrow != wide and narrow == pytest.approx(wide, rel=0.005)
