"""Each type's GGUF in a real llama.cpp."""

from pathlib import Path

import pytest

from fugaku_llm.errors import UserError
from fugaku_llm.model.gguf import write_gguf
from fugaku_llm.tokenizer.huggingface import write_huggingface
from tests.instruct.llama import both_greedily, llama_server, their_ids
from tests.instruct.support import tokenizer
from tests.model.llamas import LLAMA3, MODELS, YARN, random_model
from tests.shards.tiny import prose

RUNNABLE = {name: MODELS[name] for name in ("llama", "llama-biased", "qwen3-plain")} | {
    "llama-yarn": ("llama", {"rope_parameters": YARN}),
    "mistral": ("mistral", {"sliding_window": 40, "num_key_value_heads": 1}),
    "qwen2": ("qwen2", {"tie_word_embeddings": True, "rope_parameters": YARN}),
}


def convert(family, options):
    ends = dict.fromkeys(("bos_token_id", "eos_token_id"), tokenizer().eos_id)
    sizes = {"vocab_size": tokenizer().vocab_size, "max_position_embeddings": 64}
    model = random_model(family, options | sizes | ends)
    Path("model").mkdir()
    write_huggingface(tokenizer(), Path("model"), [])
    model.save_pretrained("model")
    write_gguf(Path("model"), Path("model.gguf"))
    return model


@pytest.mark.parametrize("name", RUNNABLE)
def test_llama_cpp_gives_our_ids_and_transformers_continuation(workdir, name):
    model, ours = convert(*RUNNABLE[name]), tokenizer()
    # Random weights would write stray bytes, which the server refuses to return.
    stray, texts = ours.is_fallback().nonzero()[0].tolist(), prose("en", 2) + prose("ja", 2)
    with llama_server("model.gguf") as ask:
        assert [their_ids(ask, text) for text in texts] == list(map(ours.encode, texts))
        pairs = [both_greedily(ask, model, ours.encode(text)[:20], 16, stray) for text in texts]
    assert all(theirs == wanted for theirs, wanted in pairs), pairs
    assert len({token for theirs, _ in pairs for token in theirs}) > 8


def test_a_window_limits_the_context_since_llama_cpp_does_not_slide_it(workdir, caplog):
    import gguf

    convert(*RUNNABLE["mistral"])
    assert gguf.GGUFReader("model.gguf").fields["llama.context_length"].contents() == 40
    assert "context is 40" in caplog.text


@pytest.mark.parametrize(
    ("family", "options", "lacking"),
    [
        ("qwen2", {"head_dim": 6}, "a head size of its own"),
        ("qwen3", {"attention_bias": True}, "attention_bias"),
        ("qwen3", {"rope_parameters": LLAMA3}, "llama3 scaling"),
        ("llama", {"rope_parameters": YARN | {"attention_factor": 2.0}}, "its own YaRN"),
    ],
)
def test_what_llama_cpp_would_compute_otherwise_is_refused(workdir, family, options, lacking):
    with pytest.raises(UserError, match=f"cannot run a {family} model with {lacking}"):
        convert(family, options)
    assert not Path("model.gguf").exists()
