"""The compute suites on toy shapes: that contestants do the same work, and the sums are right."""

import json
from argparse import ArgumentParser

import pytest
import torch

from fugaku_llm.bench import block_search, compute, gemm, step, tune
from fugaku_llm.bench.products import PASSES, Layer, contestants
from fugaku_llm.bench.step.contestant import Report
from fugaku_llm.bench.step.gpt2 import LeanGPT, TransformersGPT
from fugaku_llm.bench.step.peers import MODELS
from fugaku_llm.errors import UserError
from fugaku_llm.kernels.block_sizes import tuned_library
from fugaku_llm.kernels.library import Library
from fugaku_llm.model.gpt2 import GPT2
from fugaku_llm.model.llama import Llama

TOY = GPT2(layers=2, hidden=24, heads=4, context=16, vocab_size=256)
TOY_LLAMA = Llama(
    layers=2, hidden=24, heads=4, kv_heads=2, head_size=6, mlp=44, context=16, vocab_size=256
)


@pytest.fixture
def run(monkeypatch, tmp_path):
    monkeypatch.setitem(compute.SHAPES, "tiny", compute.Shape(TOY, 2))
    monkeypatch.setitem(compute.SHAPES, "llama-tiny", compute.Shape(TOY_LLAMA, 2, 2))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))

    def run(suite, *words):
        parser = ArgumentParser()
        suite.add_arguments(parser)
        arguments = parser.parse_args(["--shapes", "tiny", "--rounds", "1", *words])
        return json.loads(suite.run(arguments).as_json())

    return run


@pytest.mark.parametrize("which", PASSES)
def test_every_contestant_computes_the_same_product(which):
    library = Library(1)
    layer = Layer.random(library, 30, 20, 10)
    a, b = layer.operands(which)
    for name in contestants(library):
        result = layer.product(name, library, which)()
        result = torch.as_tensor(result[0] if isinstance(result, tuple) else result)
        torch.testing.assert_close(result.to_dense(), (a.double() @ b.double()).float())


@pytest.mark.full
def test_gemm_compares_with_the_fastest_peer(run):
    rows = run(gemm, "--shapes", "tiny", "llama-tiny")["rows"]
    assert len(rows) == 2 * 15
    for row in rows:
        fastest = max(row[name] for name in contestants(Library(1))[1:])
        assert row["ratio"] == pytest.approx(row["ours"] / fastest)


@pytest.mark.parametrize("tensor", [1, 2])
def test_the_peers_hold_the_matrices_that_the_flop_count_assumes(tensor):
    shape = compute.Shape(TOY, 2, tensor)
    tokens = torch.randint(100, (2, 16))
    for model in LeanGPT(shape), TransformersGPT(shape):
        matrices = sum(p.numel() for p in model.parameters() if p.dim() == 2) - 16 * 24
        attention = 2 * 24 * 16 / tensor
        assert 6 * (matrices + attention) * shape.tokens == shape.flop
        assert model(tokens, tokens).requires_grad


@pytest.mark.parametrize("tensor", [1, 2])
@pytest.mark.parametrize("peer", MODELS["llama"])
def test_the_llama_peers_hold_the_matrices_that_the_flop_count_assumes(peer, tensor):
    shape = compute.Shape(TOY_LLAMA, 2, tensor)
    matrices = sum(p.numel() for p in MODELS["llama"][peer](shape).parameters() if p.dim() == 2)
    assert 6 * (matrices + 2 * 24 * 16 / tensor) * shape.tokens == shape.flop


def test_a_shape_names_one_ranks_products():
    assert compute.SHAPES["13b"].linear_layers() == {
        "qkv": (5184, 2592),
        "out": (864, 5184),
        "up": (5184, 3456),
        "down": (3456, 5184),
    }
    assert compute.SHAPES["llama-8b"].linear_layers() == {
        "qkv": (4096, 768),
        "out": (512, 4096),
        "gate": (4096, 1792),
        "up": (4096, 1792),
        "down": (1792, 4096),
    }
    assert compute.SHAPES["smollm2"].model.parameters == 134_515_008


@pytest.mark.full
@pytest.mark.parametrize("shape", ["tiny", "llama-tiny"])
def test_step_times_the_trainer_against_a_peer(run, shape):
    result = run(step, "--shapes", shape, "--peers", "lean", "--micro-batches", "2")
    ours, *_, peer = result["rows"]
    assert result["speedup"] == pytest.approx(peer["seconds"] / ours["seconds"])
    assert min(result[f"profile_{shape}"].values()) > 0


@pytest.mark.parametrize(
    ("losses", "norm", "what"),
    [([5.1, 5.0], 1, "first loss"), ([5, 4.9], 1.1, "gradient norm"), ([5, 4.8], 1, "update")],
)
def test_a_peer_that_does_other_work_is_refused(losses, norm, what):
    with pytest.raises(UserError, match=what):
        step.check_same_work("lean", Report(0, {}, losses, norm), Report(0, {}, [5, 4.9], 1))


def test_the_search_takes_real_gains_and_leaves_noise():
    def race(candidates, kinds, rounds):
        return [1 - 0.2 * (c["depth"] == 128) - 0.004 * (c["keys"] == 48) for c in candidates]

    start = Library(1).blocks
    best, speedup, _ = block_search.search(start, race, 1)
    assert best == start | {"depth": 128} and speedup == pytest.approx(1.25)


def test_tune_stores_what_training_then_uses(run, tmp_path):
    assert run(tune, "--dry-run")["stored_in"] is None and not list(tmp_path.iterdir())
    result = run(tune)
    library, description = tuned_library(1)
    assert library.blocks == result["chosen"] and result["stored_in"] in description


def test_tune_works_on_a_llama(run):
    rows = run(tune, "--shapes", "llama-tiny", "--dry-run")["rows"]
    assert {row["block"] for row in rows} == set(block_search.CANDIDATES)


def test_more_threads_than_cores_are_refused(run):
    with pytest.raises(UserError, match="cores"):
        run(gemm, "--threads", "100000")
