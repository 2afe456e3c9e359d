"""Reading config.json as Transformers does, and refusing what it would read otherwise."""

import json
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from transformers import AutoConfig
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from fugaku_llm.config.load import load_settings
from fugaku_llm.dag.plan import Plan
from fugaku_llm.errors import UserError
from fugaku_llm.model.families import architecture_for
from fugaku_llm.model.huggingface import HuggingFaceWeights
from fugaku_llm.model.huggingface_files import read_architecture
from fugaku_llm.model.llama import Llama
from fugaku_llm.model.weights import Region
from tests.model.llamas import random_model

LEAST = {
    **{"num_hidden_layers": 30, "hidden_size": 1024, "num_attention_heads": 64},
    **{"intermediate_size": 100, "vocab_size": 300, "max_position_embeddings": 4096},
}
SOURCES = [{"name": "a", "path": "a.txt"}]


def read(**keys):
    Path("config.json").write_text(json.dumps(LEAST | {"model_type": "llama"} | keys))
    return read_architecture(Path())


@pytest.mark.parametrize("family", ["llama", "mistral", "qwen2", "qwen3"])
@pytest.mark.parametrize("keys", [{}, {"num_key_value_heads": None, "use_sliding_window": True}])
def test_absent_keys_mean_what_they_do_in_transformers(family, keys, workdir):
    keys = {k: v for k, v in keys.items() if family != "mistral" or v is not None}
    ours, theirs = read(model_type=family, **keys), AutoConfig.from_pretrained(".")
    assert (ours.kv_heads, ours.norm_eps) == (theirs.num_key_value_heads, theirs.rms_norm_eps)
    assert ours.head_size == getattr(theirs, "head_dim", 16)
    assert ours.tie_embeddings is theirs.tie_word_embeddings
    assert ours.rope.rope_theta == theirs.rope_parameters["rope_theta"]
    assert ours.sliding_window == getattr(theirs, "sliding_window", None)
    if ours.sliding_window and family != "mistral":
        kinds = enumerate(theirs.layer_types)
        assert list(ours.full_layers) == [n for n, kind in kinds if kind == "full_attention"]


SCALINGS = st.one_of(
    st.fixed_dictionaries({"type": st.just("linear")}),
    st.fixed_dictionaries(
        {
            "rope_type": st.just("llama3"),
            "low_freq_factor": st.floats(0.5, 2),
            "high_freq_factor": st.floats(3, 32),
            "original_max_position_embeddings": st.integers(16, 4000),
        }
    ),
    st.fixed_dictionaries(
        {"rope_type": st.just("yarn")},
        optional={
            "original_max_position_embeddings": st.integers(16, 4000),
            "beta_fast": st.floats(8, 64),
            "beta_slow": st.floats(0.5, 4),
            "truncate": st.booleans(),
            **dict.fromkeys(("attention_factor", "mscale", "mscale_all_dim"), st.floats(0.5, 2)),
        },
    ),
)


@given(SCALINGS, st.floats(1, 64), st.sampled_from([1e2, 1e4, 5e5]), st.sampled_from([6, 64, 112]))
def test_scaled_frequencies_equal_transformers(scaling, factor, theta, size):
    keys = LEAST | {
        "rope_scaling": scaling | {"factor": factor},
        "rope_theta": theta,
        "head_dim": size,
    }
    rope = Llama.from_config(keys | {"model_type": "llama"}, Path()).rope
    expected, amplitude = ROPE_INIT_FUNCTIONS[rope.rope_type](AutoConfig.for_model("llama", **keys))
    found = theta ** -(torch.arange(0, size, 2) / size) / torch.from_numpy(rope.slowdown(size))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=0)
    assert rope.amplitude() == pytest.approx(amplitude)


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"model_type": "gemma2"}, "a gemma2 model"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
        ({"hidden_act": "gelu"}, "hidden_act to gelu"),
        ({"quantization_config": {"bits": 4}}, "sets quantization_config"),
        ({"auto_map": {"AutoModel": "own.Model"}}, "sets auto_map"),
        ({"attn_logit_softcapping": 50.0}, "sets attn_logit_softcapping"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor to 0.5"),
        ({"rope_interleaved": True}, "rope_interleaved"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2.0}}, "rope_scaling.rope_type to dynamic"),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "rope_parameters.partial_rotary"),
        ({"rope_scaling": {"rope_type": "llama3", "factor": 8}}, "rope_scaling.low_freq_factor"),
        ({"sliding_window": 128}, "sliding_window"),
        ({"num_key_value_heads": 5}, "num_key_value_heads"),
        ({"head_dim": 15}, "even head_dim"),
        ({"model_type": "mistral", "attention_bias": True}, "attention_bias"),
        ({"model_type": "mistral", "layer_types": ["full_attention"] * 30}, "layer_types"),
        ({"model_type": "qwen3", "layer_types": ["linear_attention"] * 30}, "layer_types"),
        ({"model_type": "qwen3", "layer_types": ["full_attention"]}, "layer_types"),
        ({"model_type": "qwen3", "mlp_bias": True}, "mlp_bias"),
        ({"hidden_size": "wide"}, "not a model's config"),
        ({"num_attention_heads": 0}, "not a model's config"),
    ],
)
def test_what_we_cannot_honour_is_refused_by_name(keys, named, workdir):
    with pytest.raises(UserError, match=f"model.init_from: config.json .*{named}"):
        read(**keys)


def test_keys_that_change_nothing_are_let_through(workdir):
    extras = {
        "_name_or_path": "a",
        "pretraining_tp": 2,
        "torch_dtype": "bfloat16",
        "use_mrope": False,
    }
    assert read(**extras, rope_scaling=None, pad_token_id=0, unknown=None) == read()


def test_a_head_that_contradicts_its_tying_is_refused(workdir):
    random_model("llama", {"tie_word_embeddings": True}).bfloat16().save_pretrained(".")
    tensors, region = load_file("model.safetensors"), Region("tokens", range(9), range(60))
    embedding = tensors["model.embed_tokens.weight"]
    save_file(tensors | {"lm_head.weight": embedding.clone()}, "model.safetensors")
    model = read_architecture(workdir)
    assert torch.equal(HuggingFaceWeights(workdir, model).read(region), embedding[:9].float())
    save_file(tensors | {"lm_head.weight": -embedding}, "model.safetensors")
    with pytest.raises(UserError, match=r"lm_head\.weight .* differs from the embedding"):
        HuggingFaceWeights(workdir, model).read(region)


def run_of(**model):
    return Plan.of(load_settings(overrides={"sources": SOURCES, "model": model})).train.artifact


def test_writing_out_what_a_key_is_anyway_starts_no_new_run(workdir):
    read()
    Path("a.txt").write_text("a cat")
    usual = {"kv_heads": 4, "head_size": 64, "tie_embeddings": True}
    assert run_of(family="gpt2", mlp=1024, **usual) == run_of()
    llama = run_of(family="llama")
    assert run_of(family="llama", mlp=688, rope_theta=10000, **usual) == llama
    changes = {"kv_heads": 2, "head_size": 8, "mlp": 9, "tie_embeddings": False, "rope_theta": 9}
    others = {run_of(family="llama", **{key: value}) for key, value in changes.items()}
    others |= {run_of(), run_of(family="mistral"), run_of(family="mistral", sliding_window=9)}
    assert len(others - {llama}) == 8

    Path("model.safetensors").touch()
    assert run_of(init_from=".", family="llama", mlp=100, rope_theta=1e4) == run_of(init_from=".")
    with pytest.raises(UserError, match=r"model\.family: \. has llama, not qwen2"):
        run_of(init_from=".", family="qwen2")


def test_inheriting_a_long_context_is_announced(workdir, caplog):
    read(max_position_embeddings=131_072)
    Path("a.txt").write_text("a cat")
    Path("model.safetensors").touch()
    run_of(init_from=".", context=512)
    assert "tokens long" not in caplog.text
    run_of(init_from=".")
    assert "131,072 tokens long" in caplog.text


def test_settings_reach_the_architecture(workdir):
    keys = {"family": "qwen3", "kv_heads": 2, "head_size": 10, "mlp": 9, "sliding_window": 7}
    settings = load_settings(
        overrides={"model": keys | {"rope_theta": 99, "tie_embeddings": False}}
    )
    model = architecture_for(settings.model, 300)
    assert model.model_dump(include=set(keys)) == keys
    assert (model.rope.rope_theta, model.head, model.title) == (99, "head", "Qwen3")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"kv_heads": 2}, "model.kv_heads: GPT-2 always has 4"),
        ({"tie_embeddings": False}, "model.tie_embeddings: GPT-2 always has true"),
        ({"rope_theta": 1e4}, "model.rope_theta: GPT-2 has none"),
        ({"family": "llama", "kv_heads": 3}, "model.kv_heads: 3 does not divide"),
        ({"family": "llama", "hidden": 60}, "model.head_size: .* not 15"),
        ({"family": "llama", "sliding_window": 8}, "model.sliding_window: Llama has none"),
        ({"family": "gemma"}, "model.family"),
    ],
)
def test_keys_that_do_not_suit_the_family_are_refused(model, message, workdir):
    with pytest.raises(UserError, match=message):
        load_settings(overrides={"model": model})


@pytest.mark.parametrize(
    ("train", "warned"), [({}, True), ({"lr": 1e-4}, False), ({"steps": 0}, False)]
)
def test_continuing_at_the_default_rate_is_announced(workdir, caplog, train, warned):
    Plan.of(load_settings(overrides={"model": {"init_from": "owner/name"}, "train": train}))
    assert ("train.lr is 0.002, the default" in caplog.text) == warned
