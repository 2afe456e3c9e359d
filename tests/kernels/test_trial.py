"""The short measurement behind `precision: auto`."""

import pytest

from fugaku_llm.kernels import trial
from fugaku_llm.kernels.library import Library
from fugaku_llm.kernels.native import supported_instruction_sets

NARROW = supported_instruction_sets(narrow=True)
pytestmark = pytest.mark.usefixtures("config_home")


@pytest.mark.parametrize(
    ("times", "taken"),
    [
        ({}, None),
        ({"avx512_bf16": 2.0}, None),
        ({"avx512_bf16": 0.9}, None),
        ({"avx512_bf16": 0.5}, "avx512_bf16"),
        ({"avx512_bf16": 0.5, "amx_bf16": 0.2}, "amx_bf16"),
    ],
)
def test_an_instruction_that_gains_little_or_loses_is_left(times, taken):
    assert trial.fastest(times) == taken


def test_every_set_of_this_processor_is_timed():
    assert list(trial.relative_times(1)) == NARROW


@pytest.mark.skipif(not NARROW, reason="needs 16-bit instructions")
def test_kernels_that_give_wrong_results_are_no_candidates(monkeypatch, caplog):
    gemm = Library.gemm

    def faulty(library, a, b):
        return gemm(library, a, b) * (1 if library.number_format == "fp32" else 1.05)

    monkeypatch.setattr(Library, "gemm", faulty)
    assert trial.relative_times(1) == {} and "wrong results" in caplog.text
