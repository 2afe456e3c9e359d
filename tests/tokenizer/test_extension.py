"""New pieces after a tokenizer's own, and the rows that a model gets for them."""

import random
from collections import Counter
from contextlib import chdir
from itertools import islice, pairwise
from pathlib import Path

import pytest
import tokenizers
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM, AutoTokenizer

from fugaku_llm.config.tokenizer import TokenizerSettings
from fugaku_llm.errors import UserError
from fugaku_llm.model.extended_weights import ExtendedWeights
from fugaku_llm.model.gpt2 import GPT2
from fugaku_llm.model.weights import RandomWeights, Region
from fugaku_llm.report.page import write_report
from fugaku_llm.tokenizer import load_tokenizer
from fugaku_llm.tokenizer.extension import Extension
from fugaku_llm.tokenizer.extension.formats import format_of
from fugaku_llm.tokenizer.extension.joins import Joiner
from fugaku_llm.tokenizer.extension.learn import extend_tokenizer
from fugaku_llm.tokenizer.huggingface import write_huggingface
from fugaku_llm.tokenizer.measure import compression_table
from fugaku_llm.tokenizer.supplied import read_supplied
from fugaku_llm.train.export import export_model, export_pretrained
from fugaku_llm.train.run import run_training
from tests.corpus.harness import source
from tests.instruct.llama import both_greedily, llama_server, their_ids
from tests.instruct.support import export_random
from tests.report.stored_runs import stored_run
from tests.shards.tiny import WORDS, prose, tiny_tokenizer
from tests.tokenizer.foreign import (
    HEADERS,
    SMOL,
    add_model,
    like_llama2,
    like_llama3,
    planned,
    sharded,
    write,
)
from tests.tokenizer.support import any_text, hub_folder, logged, stock_tokenizer, text_source

ADDED = 60
# A little Japanese, so that some of it has pieces already.
OLD_TEXT = [*prose("en", 80), *["猫は山を見る。\n"] * 30]
NEW_TEXT = [text + "“the cat” — a dog…\n" for text in prose("ja", 80)]
UNSEEN = prose("ja", 8, seed=1)


def with_added_token(kind):
    like_llama2("base", OLD_TEXT, kind)
    write("base/added_tokens.json", {"<|x|>": load_tokenizer(Path("base")).vocab_size})
    return read_supplied(Path("base"))


KINDS = {
    "byte-level": lambda: load_tokenizer(like_llama3("base", texts=OLD_TEXT)),
    "bpe": lambda: load_tokenizer(like_llama2("base", OLD_TEXT)),
    "unigram": lambda: load_tokenizer(like_llama2("base", OLD_TEXT, "unigram")),
    "ours": lambda: tiny_tokenizer(OLD_TEXT),
    "bpe-json": lambda: with_added_token("bpe"),
    "unigram-json": lambda: with_added_token("unigram"),
}


def extended(old, folder, texts=NEW_TEXT, count=ADDED):
    sources = [text_source(folder, "ja", texts), text_source(folder, "en", prose("en"))]
    return extend_tokenizer(old, TokenizerSettings(extend=count), sources)


@pytest.fixture(scope="module", params=KINDS)
def grown(request, tmp_path_factory):
    """The old tokenizer, the new one as read from its files, and the extension."""
    with chdir(folder := tmp_path_factory.mktemp("extension")):
        old = KINDS[request.param]()
        new, extension = extended(old, folder)
    new.save(folder / "new")
    return old, load_tokenizer(folder / "new"), extension


def test_old_ids_stay_and_each_new_piece_is_its_old_pieces(grown):
    old, new, (first, parts) = grown
    assert (first, new.vocab_size, new.roles) == (old.vocab_size, first + ADDED, old.roles)
    assert [new.piece(n) for n in range(first)] == [old.piece(n) for n in range(first)]
    assert new.special_ids() == old.special_ids()
    for text in UNSEEN:
        ids = new.encode(text)
        spelt = [part for n in ids for part in ([n] if n < first else parts[n - first])]
        assert old.decode(spelt) == text
        assert len(ids) < 0.6 * len(old.encode(text))


def test_every_new_piece_can_be_reached(grown):
    _, new, (first, _) = grown
    for token in range(first, new.vocab_size):
        if getattr(new, "byte_level", False):  # Part of a character is no text.
            model = tokenizers.Tokenizer.from_file(new.origin).model
            model.ignore_merges = False
            assert [found.id for found in model.tokenize(new.piece(token))] == [token]
        else:
            assert token in new.encode(f"\n{new.piece(token).replace('▁', ' ')}\n")


@settings(max_examples=30)
@given(any_text, st.lists(st.sampled_from([*WORDS["en"], *" \n“”—…’1,."])).map("".join))
def test_any_text_comes_back_and_plain_english_keeps_its_ids(grown, text, english):
    old, new, _ = grown
    assert new.decode(new.encode(text)) == old.decode(old.encode(text))
    assert new.encode(english) == old.encode(english)


def test_transformers_gives_our_ids(grown, workdir):
    write("out/config.json", {"model_type": "llama"})
    write_huggingface(new := grown[1], Path("out"), [])
    theirs = AutoTokenizer.from_pretrained("out")
    assert theirs(UNSEEN, add_special_tokens=False).input_ids == [*map(new.encode, UNSEEN)]
    assert len(theirs) == new.vocab_size


@pytest.mark.parametrize("kind", ["byte-level", "bpe", "bpe-json", "ours"])
def test_llama_cpp_gives_our_ids(workdir, kind):
    pytest.importorskip("gguf", reason="needs the extra `gguf`")
    from fugaku_llm.model.gguf import write_gguf

    new, _ = extended(KINDS[kind](), workdir)
    export_random(Path("model"), new, hidden=32)
    write_gguf(Path("model"), Path("model.gguf"))
    scores = format_of(new).scores
    with llama_server("model.gguf") as ask:
        for text in [*UNSEEN, *prose("en", 3)]:
            theirs, ours = their_ids(ask, text), [new.roles.start] * new.roles.adds_start
            ours += new.encode(text)
            if scores and theirs != ours:  # The two searches break ties differently.
                theirs, ours = (sum(scores[new.piece(n)] for n in ids) for ids in (theirs, ours))
            assert theirs == ours


@given(st.lists(st.lists(st.integers(0, 2), max_size=12), max_size=8))
def test_each_join_is_the_commonest_pair_by_a_plain_count(words):
    joiner = Joiner(words, [b"a", b"b", b"c"], lambda text: True)
    for new, pair in enumerate(islice(joiner.joins(), 10), 3):
        counts = Counter(found for word in words for found in pairwise(word))
        assert counts[pair] == max(counts.values()) > 1
        old, joined = (" ".join(f"<{n}>" for n in ids) for ids in (pair, [new]))
        texts = (" ".join(f"<{n}>" for n in word).replace(old, joined) for word in words)
        words = [[int(token[1:-1]) for token in text.split()] for text in texts]
    assert joiner.token_counts() == Counter(token for word in words for token in word)


def test_characters_that_were_unknown_get_pieces(workdir):
    old = stock_tokenizer(prose("en"))
    new, extension = extended(old, workdir, prose("ja", 80))
    assert new.unknown_id not in new.encode(UNSEEN[0])
    assert extension.parts[0] == [old.unknown_id]


def test_too_little_text_gives_fewer_pieces_and_plain_text_none(workdir):
    old = KINDS["byte-level"]()
    with logged() as warnings:
        new, _ = extended(old, workdir, ["犬が歩く\n" * 3], 500)
    assert f"only {new.vocab_size - old.vocab_size} new pieces" in warnings[0]
    with pytest.raises(UserError, match="every source is in ASCII"):
        extended(old, workdir, prose("en"))
    with pytest.raises(UserError, match="this one is of the type CHAR"):
        extended(stock_tokenizer(prose(), model_type="char"), workdir)


def test_planning_names_an_extension_by_its_text_and_refuses_what_cannot_work(workdir):
    like_llama3("base")

    def name(texts, **keys):
        return planned([source("ja", texts)], tokenizer={"path": "base", **keys}).tokens.tokenizer

    assert name(NEW_TEXT) == name(UNSEEN, extend=0)
    names = [name(NEW_TEXT), name(NEW_TEXT, extend=5), name(NEW_TEXT, extend=6)]
    assert len({*names, name(UNSEEN, extend=5)}) == 4
    with pytest.raises(UserError, match="no tokenizer to extend"):
        planned(tokenizer={"extend": 5})
    write("t.bin", "")
    write("t.idx", "")
    shards = [{"name": "t", "type": "shards", "path": "t"}]
    with pytest.raises(UserError, match="'t' is already tokenized"):
        planned(shards, tokenizer={"path": "base", "extend": 5})


@given(st.integers(0, 39), st.integers(1, 40), st.integers(0, 7), st.integers(1, 8))
def test_a_region_reads_only_its_columns_of_the_rows_that_it_needs(row, rows, column, columns):
    model = GPT2(layers=1, hidden=8, heads=2, context=4, vocab_size=40)
    rng, weights, asked = random.Random(0), RandomWeights(model, 1, 1.0), []
    parts = [rng.choices(range(20), k=rng.randint(1, 5)) for _ in range(12)]
    whole = weights.read(Region("tokens", range(40), range(8)))
    whole[20:32] = torch.stack([whole[ids].mean(0) for ids in parts])

    class Watched:
        def read(self, region):
            asked.append(region)
            return weights.read(region)

    region = Region("tokens", range(40)[row:][:rows], range(8)[column:][:columns])
    values = ExtendedWeights(Watched(), model, Extension(20, parts)).read(region)
    torch.testing.assert_close(values, whole[region.rows][:, region.columns])
    needed = {n for row in region.rows for n in (parts[row - 20] if 20 <= row < 32 else [row])}
    assert {n for each in asked for n in each.rows} == needed
    assert {each.columns for each in asked} == {region.columns}


@pytest.mark.parametrize(
    ("rows", "tied", "tensor"),
    [(330, False, 1), pytest.param(400, True, 2, marks=pytest.mark.full)],
)
def test_a_run_starts_from_the_old_rows_and_their_means(workdir, rows, tied, tensor):
    add_model(like_llama3("base", texts=OLD_TEXT), rows, tied=tied)
    keys = {"train": {"steps": 1, "lr": 1e-12}, "parallel": {"tensor": tensor}}
    sources = [source("ja", NEW_TEXT), source("en", prose("en"))]
    plan = planned(sources, model={"init_from": "base"}, tokenizer={"extend": ADDED}, **keys)
    sharded(plan)
    run_training(plan.pretraining)
    export_model(plan.pretraining, plan.export)
    old, new = map(AutoModelForCausalLM.from_pretrained, ("base", plan.export.path))
    before, after = map(AutoTokenizer.from_pretrained, ("base", plan.export.path))
    assert (new.config.vocab_size, after.chat_template) == (max(rows, 324 + ADDED), HEADERS)
    ids = torch.tensor([before.encode(english := "the cat sees a dog.")])
    assert after.encode(english) == ids[0].tolist()
    torch.testing.assert_close(new(ids).logits[..., :324], old(ids).logits[..., :324])
    for token in range(324, 324 + ADDED):
        found = before.backend_tokenizer.model.tokenize(after.convert_ids_to_tokens(token))
        for matrix in ("model.embed_tokens.weight", "lm_head.weight"):
            mean = old.get_parameter(matrix)[[piece.id for piece in found]].mean(0)
            torch.testing.assert_close(new.get_parameter(matrix)[token], mean)


def test_llama_cpp_continues_an_extended_model_as_transformers_does(workdir):
    pytest.importorskip("gguf", reason="needs the extra `gguf`")
    from fugaku_llm.model.gguf import write_gguf

    add_model(like_llama3("base", texts=OLD_TEXT), 324, tied=False)
    keys = {"model": {"init_from": "base"}, "tokenizer": {"extend": ADDED}, "train": {"steps": 0}}
    plan = planned([source("ja", NEW_TEXT)], **keys)
    ours, _ = sharded(plan)
    export_pretrained(plan.pretraining, plan.export)
    write_gguf(plan.export.path, Path("model.gguf"))
    model = AutoModelForCausalLM.from_pretrained(plan.export.path)
    # Random weights would write stray bytes, which the server refuses to return.
    stray = [n for n in range(ours.vocab_size) if "\ufffd" in ours.decode([n]) or 320 <= n < 324]
    prompts = [[320, *ours.encode(text)][:20] for text in NEW_TEXT[:4]]
    with llama_server("model.gguf") as ask:
        pairs = [both_greedily(ask, model, ids, 16, stray) for ids in prompts]
    assert all(theirs == wanted for theirs, wanted in pairs), pairs
    assert all(max(ids) >= 324 for ids in prompts)
    assert len({token for theirs, _ in pairs for token in theirs}) > 8


def test_the_report_shows_tokens_a_character_before_and_after(workdir):
    tokenizer = {"path": str(like_llama2("base", OLD_TEXT)), "extend": ADDED}
    plan = stored_run("a", [source("ja", NEW_TEXT), source("en", prose())], tokenizer=tokenizer)
    ja, en = compression_table(plan.tokens.compression.path).itertuples()
    assert (ja.tokens < ja.tokens_before, en.tokens) == (True, en.tokens_before)
    write_report(plan)
    cells = (f"<td>{tokens / ja.characters:.3f}</td>" for tokens in (ja.tokens_before, ja.tokens))
    assert "".join(cells) in (plan.report.path / "report.html").read_text()


@pytest.mark.full
def test_smollm2_takes_far_fewer_tokens_for_japanese_and_the_same_for_english(workdir, real_data):
    from fugaku_llm.corpus.clean_text import read_texts
    from fugaku_llm.model.gguf import write_gguf

    sources = [
        {"name": name, "path": str(real_data / language / name), "format": name}
        for language, name in (("ja", "aozora"), ("en", "gutenberg"))
    ]
    plan = planned(sources, tokenizer={"path": str(hub_folder(SMOL)), "extend": 8000})
    old, (new, _) = load_tokenizer(hub_folder(SMOL)), sharded(plan)
    japanese, english = (list(read_texts(each, "valid")) for each in plan.corpus.sources)
    before, after = (sum(map(len, each.encode_all(japanese))) for each in (old, new))
    print(f"{sum(map(len, japanese)):,} held-out characters: {before:,} tokens, then {after:,}")
    assert new.vocab_size == 49_152 + 8000
    assert after <= 0.6 * before
    lines = [line for text in english for line in text.splitlines(keepends=True)]
    changed = [line for line in lines if old.encode(line) != new.encode(line)]
    print(f"{len(changed):,} of {len(lines):,} English lines change")
    assert not any(map(str.isascii, changed))
    export_random(Path("model"), new, hidden=32)
    write_gguf(Path("model"), Path("model.gguf"))
    with llama_server("model.gguf") as ask:
        assert all(their_ids(ask, text) == new.encode(text) for text in japanese)
