import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM

from fugaku_llm.model.gpt2 import GPT2
from fugaku_llm.model.huggingface import HuggingFaceWeights, their_config, write_weights
from fugaku_llm.model.matrix import Matrix
from fugaku_llm.model.weights import RandomWeights, Region, Share

MODEL = GPT2(layers=2, hidden=24, heads=3, context=8, vocab_size=150)
MATRICES = MODEL.matrices()


class Noise:
    """Unlike initial weights, every value differs, the biases and norms too."""

    def __init__(self):
        torch.manual_seed(0)
        self.whole = {name: torch.randn(m.rows, m.columns) for name, m in MATRICES.items()}

    def read(self, region):
        return self.whole[region.name][list(region.rows)][:, list(region.columns)]


@st.composite
def spans(draw, length):
    start = draw(st.integers(0, length - 1))
    return range(start, draw(st.integers(start + 1, length)))


@st.composite
def regions(draw):
    name = draw(st.sampled_from(sorted(MATRICES)))
    return Region(name, draw(spans(MATRICES[name].rows)), draw(spans(MATRICES[name].columns)))


def whole(name):
    return Region(name, range(MATRICES[name].rows), range(MATRICES[name].columns))


@given(spans(9), spans(7), st.integers(1, 9), st.data())
def test_tiles_cover_a_run_exactly_once_and_skip_padding(rows, columns, real_rows, data):
    places = [(row, column) for row in rows for column in columns]
    run = data.draw(spans(len(places)))
    flat = torch.arange(run.start, run.stop)
    tiles = list(Share(Region("x", rows, columns), Matrix(real_rows)).tiles(run.start, flat))
    found = [
        ((row, column), int(values[i, j]))
        for region, values in tiles
        for i, row in enumerate(region.rows)
        for j, column in enumerate(region.columns)
    ]
    assert found == [(places[n], n) for n in run if places[n][0] < real_rows]
    assert len(tiles) <= 3


@given(regions())
def test_an_initial_value_depends_on_its_place_alone(region):
    weights = RandomWeights(MODEL, seed=1, std=0.02)
    expected = weights.read(whole(region.name))[list(region.rows)][:, list(region.columns)]
    assert torch.equal(weights.read(region), expected)


def test_initial_weights_follow_gpt2():
    read = lambda name, seed=1: RandomWeights(MODEL, seed, 0.02).read(whole(name))  # noqa: E731
    assert read("tokens").std() == pytest.approx(0.02, rel=0.05)
    assert read("blocks.1.down_weight").std() == pytest.approx(0.01, rel=0.05)
    assert read("blocks.0.mlp_norm_weight").eq(1).all() and read("blocks.0.up_bias").eq(0).all()
    assert not torch.equal(read("tokens"), read("tokens", seed=2))
    assert not torch.equal(read("blocks.0.up_weight"), read("blocks.1.up_weight"))


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder, noise = tmp_path_factory.mktemp("model"), Noise()
    write_weights(noise, MODEL, folder, shard_bytes=20_000)
    (folder / "config.json").write_text(json.dumps(their_config(MODEL, 0.0, eos_id=2)))
    return folder, noise


@given(regions())
def test_any_region_comes_back_from_a_sharded_export(exported, region):
    folder, noise = exported
    assert torch.equal(HuggingFaceWeights(folder, MODEL).read(region), noise.read(region))


def test_transformers_finds_every_weight_of_a_sharded_export(exported):
    model, loading = AutoModelForCausalLM.from_pretrained(exported[0], output_loading_info=True)
    assert len(list(exported[0].glob("*.safetensors"))) > 2
    assert not any(loading.values())
    assert model.num_parameters() == MODEL.parameters
