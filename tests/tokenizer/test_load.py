import json

import pytest

from fugaku_llm.errors import UserError
from fugaku_llm.store import Artifact
from fugaku_llm.tokenizer import load_tokenizer
from fugaku_llm.tokenizer.measure import compression_table, measure_compression
from tests.shards.tiny import prose, tiny_tokenizer
from tests.tokenizer.support import (
    HARD_TEXTS,
    gpt2_folder,
    logged,
    stock_model,
    stock_tokenizer,
    text_source,
)


def test_a_folder_without_a_tokenizer_is_named(tmp_path):
    with pytest.raises(UserError, match="holds no tokenizer"):
        load_tokenizer(tmp_path)


@pytest.mark.parametrize("name", ["tokenizer.model", "tokenizer.json"])
@pytest.mark.parametrize("content", [b"", b"{}", b"version https://git-lfs", b"\xff" * 50])
def test_a_file_that_is_no_tokenizer_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=name):
        load_tokenizer(tmp_path)


def test_a_model_cut_anywhere_is_refused(tmp_path):
    model = stock_model(prose())
    for length in [*range(0, 600, 3), len(model) // 2, len(model) - 1]:
        (tmp_path / "tokenizer.model").write_bytes(model[:length])
        with pytest.raises(UserError, match="cut short"):
            load_tokenizer(tmp_path)


def test_a_model_needs_some_end_token():
    assert stock_tokenizer(prose(), eos_id=-1, control_symbols=["<EOD>"]).eos_id == 2
    with pytest.raises(UserError, match="no token to end a document"):
        stock_tokenizer(prose(), eos_id=-1)


def test_bytes_are_counted_exactly_with_a_dummy_prefix():
    tokenizer = stock_tokenizer(prose(), byte_fallback=True)
    text = "the cat sees 𠮷"
    assert tokenizer.prefix_bytes == 1
    assert tokenizer.piece_bytes()[tokenizer.encode(text)].sum() == len(text.encode()) + 1


def test_gpt2s_tokenizer_works_and_keeps_its_checksum_when_saved(tmp_path):
    tokenizer = load_tokenizer(gpt2_folder())
    assert (tokenizer.vocab_size, tokenizer.eos_id, tokenizer.prefix_bytes) == (50257, 50256, 0)
    assert tokenizer.encode("Hello world") == [15496, 995]
    sizes = tokenizer.piece_bytes()
    for text in [*HARD_TEXTS, "a<|endoftext|>b"]:
        ids = tokenizer.encode(text)
        assert tokenizer.decode(ids) == text
        assert sizes[ids].sum() == len(text.encode())
    assert tokenizer.is_fallback()[tokenizer.encode("a𠮷")].tolist() == [False, *[True] * 4]
    tokenizer.save(tmp_path)
    again = load_tokenizer(tmp_path)
    assert (again.checksum, again.eos_id) == (tokenizer.checksum, 50256)


def test_a_json_tokenizer_without_an_end_token_says_where_to_name_one(tmp_path):
    definition = (gpt2_folder() / "tokenizer.json").read_text()
    (tmp_path / "tokenizer.json").write_text(definition.replace("<|endoftext|>", "<|other|>"))
    (tmp_path / "config.json").write_text(json.dumps({"eos_token_id": None}))
    with pytest.raises(UserError, match="eos_token in its tokenizer_config"):
        load_tokenizer(tmp_path)


def test_compression_is_reported_for_each_source(workdir):
    texts = {"NA": [" mountain" * 10], "007": ["𠮷" * 5]}
    sources = [text_source(workdir, name, text) for name, text in texts.items()]
    artifact = Artifact.of("compression", 1)
    measure_compression(tiny_tokenizer(prose()), sources, artifact)
    assert compression_table(artifact.path).to_dict("list") == {
        "source": ["NA", "007"],
        "characters": [90, 5],
        "tokens": [10, 20],
        "characters_per_token": [9.0, 0.25],
        "byte_fallback_share": [0.0, 1.0],
    }


def test_text_that_a_supplied_model_cannot_spell_is_warned_about(workdir):
    source = text_source(workdir, "novels", prose("ja"))
    with logged() as warnings:
        measure_compression(stock_tokenizer(prose("en")), [source], Artifact.of("compression", 1))
    assert "novels" in warnings[0]
    assert "unknown token" in warnings[0]
