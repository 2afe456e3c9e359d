"""Other people's tokenizers, from their files to shards and exports."""

import json
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from fugaku_llm.dag.placement import Placement
from fugaku_llm.errors import UserError
from fugaku_llm.evaluate.heldout import score_heldout, text_nats
from fugaku_llm.planner.workload import expected_vocab_size
from fugaku_llm.shards.megatron import write_index
from fugaku_llm.shards.write import write_shard
from fugaku_llm.store import Artifact, fingerprint_files
from fugaku_llm.tokenizer import load_tokenizer
from fugaku_llm.tokenizer.convert import convert
from fugaku_llm.tokenizer.huggingface import write_huggingface
from fugaku_llm.tokenizer.model_file import schema
from fugaku_llm.tokenizer.supplied import fetch_tokenizer, read_supplied
from fugaku_llm.train.export import export_model
from fugaku_llm.train.run import run_training
from tests.corpus.harness import source
from tests.shards.tiny import prose
from tests.tokenizer.foreign import (
    LOSSLESS,
    SMOL,
    add_model,
    byte_level,
    like_llama2,
    like_llama3,
    planned,
    sharded,
    write,
)
from tests.tokenizer.support import HARD_TEXTS, bilingual, hub_folder, logged, stock_model

pytestmark = pytest.mark.usefixtures("workdir")
SHARDS = [{"name": "mine", "type": "shards", "path": "tokens"}]
TINY = {"layers": 1, "hidden": 16, "heads": 2, "context": 16}


def write_shards(encode, end):
    """Returns how many tokens each split has."""
    Path("tokens").mkdir(exist_ok=True)
    sizes = []
    for seed, split in enumerate(("train", "valid")):
        documents = [[*encode(text), end] for text in prose("en", 20, seed)]
        np.concatenate(documents).astype("<u2").tofile(f"tokens/{split}.bin")
        lengths = np.array([len(ids) for ids in documents])
        write_index(Path(f"tokens/{split}.idx"), lengths, np.dtype("<u2"))
        sizes.append(lengths.sum())
    return sizes


def exported(plan):
    run_training(plan.pretraining)
    export_model(plan.pretraining, plan.export)
    folder = plan.export.path
    ends = {json.loads((folder / "config.json").read_text())["eos_token_id"]}
    ends.add(GenerationConfig.from_pretrained(folder).eos_token_id)
    return AutoTokenizer.from_pretrained(folder), ends


def as_exported(tokenizer, family):
    write("out/config.json", {"model_type": family})
    assert write_huggingface(tokenizer, Path("out"), [*HARD_TEXTS, *bilingual()]) == 1
    return AutoTokenizer.from_pretrained("out")


@pytest.mark.parametrize("path", ["tokenizer.json", "renamed.tok", "pair"])
def test_shards_of_a_byte_level_bpe_are_taken_in_any_of_its_forms(path):
    bpe = byte_level(special=["<|endoftext|>"])
    bpe.save("tokenizer.json")
    bpe.save("renamed.tok")
    Path("pair").mkdir()
    bpe.model.save("pair")
    sizes = write_shards(lambda text: bpe.encode(text).ids, 0)
    plan = planned(SHARDS, tokenizer={"path": path})
    tokenizer, mixture = sharded(plan)
    assert (tokenizer.vocab_size, tokenizer.eos_id) == (320, 0)
    assert [mixture.token_counts("mine").sum(), len(mixture.heldout("mine"))] == sizes
    assert expected_vocab_size(plan.settings.tokenizer) == 320


def test_the_token_that_ends_supplied_documents_becomes_the_end_token():
    controls = ["<mask>", "<pad>", "<CLS>", "<SEP>", "<EOD>"]
    write("pieces.model", stock_model(bilingual(), control_symbols=controls, **LOSSLESS))
    pieces = sentencepiece.SentencePieceProcessor(model_file="pieces.model")
    keys = {"tokenizer": {"path": "pieces.model"}, "model": TINY}
    write_shards(pieces.encode, 2)
    (checksum,) = fingerprint_files([Path("pieces.model")])
    assert planned(SHARDS, **keys).tokens.tokenizer == Artifact.of(
        "tokenizer", 1, supplied=checksum
    )
    write_shards(pieces.encode, 7)
    plan = planned(SHARDS, **keys)
    with logged() as warnings:
        sharded(plan)
    assert not warnings
    theirs, ends = exported(plan)
    assert (theirs.eos_token, ends) == ("<EOD>", {7})


def test_a_starting_model_keeps_its_end_token_and_the_other_is_named():
    write("base/tokenizer.model", stock_model(bilingual(), control_symbols=["<EOD>"], **LOSSLESS))
    write_shards(load_tokenizer(add_model("base", 340)).encode, 3)
    plan = planned(SHARDS, model={"init_from": "base"})
    with logged() as warnings:
        assert sharded(plan)[0].eos_id == 2
    assert "<EOD> (id 3)" in warnings[0]


@pytest.mark.parametrize("saved_by", ["tokenizer.json", "added_tokens.json"])
def test_tokens_added_to_a_sentencepiece_model_reach_the_shards_and_the_export(saved_by):
    from transformers import LlamaTokenizer

    like_llama2("base", add_bos_token=False, eos_token="<|end|>")
    if saved_by == "tokenizer.json":
        Path("base/tokenizer_config.json").unlink()
        saved = LlamaTokenizer.from_pretrained("base")
        saved.add_tokens(["<|speaker|>"])
        saved.add_special_tokens({"eos_token": "<|end|>"})
        saved.save_pretrained("base")
    else:
        write("base/added_tokens.json", {"<|speaker|>": 340, "<|end|>": 341})
    add_model("base", 342, "gpt2", eos_token_id=341)
    talk = source("talk", [f"<|speaker|> {text}" for text in prose("en", 60)])
    plan = planned([talk], model={"init_from": "base"}, tokenizer={"path": "base/tokenizer.model"})
    tokenizer, mixture = sharded(plan)
    heldout = mixture.heldout("talk")
    counts = mixture.token_counts("talk") + np.bincount(heldout.read(0, len(heldout)), None, 342)
    assert (tokenizer.vocab_size, *counts[[340, 341, 2]]) == (342, 60, 60, 0)
    theirs, ends = (
        exported(plan) if "added" in saved_by else (as_exported(tokenizer, "gpt2"), {341})
    )
    assert (theirs.convert_tokens_to_ids(["<|speaker|>", "<|end|>"]), ends) == ([340, 341], {341})


def test_an_added_token_that_the_model_has_no_row_for_is_left_out():
    write("base/added_tokens.json", {"[PAD]": 340})
    assert load_tokenizer(add_model(like_llama2("base"), 340)).vocab_size == 340


def test_a_sentencepiece_file_is_found_under_another_name():
    write("base/spiece.model", stock_model(prose(), vocab_size=40, pad_id=3))
    write("base/tokenizer_config.json", {"tokenizer_class": "T5Tokenizer", "eos_token": "</s>"})
    add_model("base", 40, "gpt2")
    plan = planned(model={"init_from": "base"})
    tokenizer, _ = sharded(plan)
    theirs = sentencepiece.SentencePieceProcessor(model_file="base/spiece.model")
    assert (tokenizer.vocab_size, tokenizer.eos_id) == (40, 2)
    assert [tokenizer.encode(text) for text in prose()] == theirs.encode(prose())
    write("base/spiece.model", stock_model(prose(seed=1), vocab_size=40))
    assert planned(model={"init_from": "base"}).train.start != plan.train.start
    Path("base/spiece.model").unlink()
    with pytest.raises(UserError, match=r"model\.init_from: base holds no tokenizer"):
        sharded(planned(model={"init_from": "base"}))


@pytest.mark.parametrize("form", ["tokenizer.model", "tokenizer.json"])
def test_a_models_hash_moves_only_for_what_one_file_did_not_say(form):
    plain = byte_level(special=["a0", "a1", "</s>"]).to_str()
    write(f"base/{form}", plain if "json" in form else stock_model(bilingual()))
    add_model("base", 340, "gpt2", bos_token_id=1, eos_token_id=2)
    files = sorted(Path("base").iterdir())
    digests = dict(zip((file.name for file in files), fingerprint_files(files), strict=True))
    write("base/generation_config.json", {"bos_token_id": 1, "eos_token_id": 2})
    released = Artifact.of("start", 1, files=digests)
    assert planned(model={"init_from": "base"}).train.start.artifact == released
    write("base/chat_template.jinja", "{{ messages[0].content }}")
    assert planned(model={"init_from": "base"}).train.start.artifact != released


@pytest.mark.parametrize(("make", "start", "end"), [(like_llama2, 1, 2), (like_llama3, 320, 321)])
def test_the_start_token_opens_every_document_and_costs_nothing(make, start, end):
    add_model(make("base"), 340)
    plan = planned(model={"init_from": "base"}, corpus={"heldout_share": 0.1})
    tokenizer, mixture = sharded(plan)
    tokens = mixture.heldout("en").read(0, 10**6)
    ends = np.flatnonzero(tokens == end)
    assert np.flatnonzero(tokens == start).tolist() == [0, *(ends[:-1] + 1)]
    theirs = as_exported(tokenizer, "llama")
    assert theirs.encode("the cat") == [start, *tokenizer.encode("the cat")]
    again = load_tokenizer(Path("out"))
    assert (again.checksum, again.roles) == (tokenizer.checksum, tokenizer.roles)

    model, ids = (
        AutoModelForCausalLM.from_pretrained("base"),
        torch.tensor([theirs.encode("a cat")]),
    )
    wanted = model(ids, labels=ids).loss.item() * (ids.numel() - 1)
    assert text_nats(model, tokenizer, ["a cat"], "test")[0] == pytest.approx(wanted, rel=1e-5)
    model.config.max_position_embeddings = len(tokens) - 1
    ids = torch.from_numpy(tokens)[None]
    wanted = model(ids, labels=ids.masked_fill(ids == start, -100)).loss.item()
    assert score_heldout(model, tokenizer, mixture, 10**6).value[0] == pytest.approx(wanted, 1e-5)


def test_text_cannot_spell_a_special_piece_of_a_unigram_file():
    model = schema.ModelProto.FromString(stock_model([*prose(), "</s> " * 50], **LOSSLESS))
    definition = convert(model)
    definition["model"]["vocab"][2][1] = 0.0
    definition["model"]["vocab"] += [["<", -9.0], ["/", -9.0], [">", -9.0]]
    write("tokenizer.json", definition)
    assert 2 in load_tokenizer(Path("tokenizer.json")).encode("a </s>")
    assert 2 not in read_supplied(Path("tokenizer.json")).encode("a </s>")


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("tokenizer_config.json", "[1", "tokenizer_config.json is not a readable"),
        ("tokenizer_config.json", {"chat_template": [{"name": "rag"}]}, "no default chat_template"),
        ("added_tokens.json", {"<x>": 400}, "<x> should have id 400"),
        ("added_tokens.json", {"<x>": "next"}, "added tokens in base are malformed"),
        ("chat_template.jinja", b"\xff", "chat_template.jinja is not UTF-8"),
    ],
)
def test_planning_names_a_file_that_it_cannot_understand(file, content, message):
    write(like_llama3("base") / file, content)
    with pytest.raises(UserError, match=f"tokenizer.path: .*{message}"):
        planned(tokenizer={"path": "base"})


def test_a_start_token_outside_the_vocabulary_is_refused():
    like_llama3("base", texts=["too few words for 320 pieces"])
    with pytest.raises(UserError, match="starts every text with id 320, but has only"):
        planned(tokenizer={"path": "base"})


def test_a_hub_name_is_planned_offline_and_fetched_by_a_rule():
    theirs = hub_folder(SMOL)
    plan = planned(tokenizer={"path": SMOL})
    assert not plan.tokens.download.path.exists()
    assert "fetch_tokenizer" in [node.rule for node in plan.nodes()]
    assert Placement("slurm", plan).resources("export_model", 1, str)
    with pytest.raises(UserError, match="unknown until it has been downloaded"):
        expected_vocab_size(plan.settings.tokenizer)
    fetch_tokenizer(SMOL, plan.tokens.download)
    assert not list(plan.tokens.download.path.glob("*.safetensors"))
    tokenizer, _ = sharded(plan)
    assert tokenizer.checksum == load_tokenizer(theirs).checksum
    assert planned(tokenizer={"path": SMOL}).tokens == plan.tokens
    with logged() as warnings:
        write_shard(tokenizer, ["a\x04b\x06"], Path("lossy"))
    assert "no piece for 2 " in warnings[0]


def test_qwen2_trains_a_tokenizer_that_transformers_reads_rightly():
    sources = [source("both", bilingual())]
    plan = planned(sources, model={"family": "qwen2"}, tokenizer={"vocab_size": 330})
    tokenizer, _ = sharded(plan)
    theirs = as_exported(tokenizer, "qwen2")
    assert (type(theirs).__name__, len(theirs)) == ("Qwen2Tokenizer", 330)
    assert plan.tokens.tokenizer != planned(sources, tokenizer={"vocab_size": 330}).tokens.tokenizer
    planned(model={"family": "qwen2"}, tokenizer={"path": "out"})


def test_qwen2_refuses_other_tokenizers_or_reads_them_as_transformers_does():
    add_model(like_llama2("pieces"), 340, "qwen2")
    with pytest.raises(UserError, match=r"tokenizer\.path: Transformers reads every qwen2"):
        planned(model={"family": "qwen2"}, tokenizer={"path": "pieces"})
    with pytest.raises(UserError, match=r"model\.init_from: its tokenizer is no byte-level"):
        sharded(planned(model={"init_from": "pieces"}))
    add_model(like_llama3("bytes"), 324, "qwen2")
    tokenizer, _ = sharded(planned(model={"init_from": "bytes"}))
    assert as_exported(tokenizer, "qwen2").encode("12345") == [320, *tokenizer.encode("12345")]
