"""The tokenizer and shard stages, from a config to a mixture."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from fugaku_llm.config.run import Settings
from fugaku_llm.corpus.clean_text import read_texts
from fugaku_llm.corpus.serial import build_corpus
from fugaku_llm.dag import token_jobs
from fugaku_llm.dag.plan import Plan
from fugaku_llm.dag.stages.tokens import plan_tokens
from fugaku_llm.errors import UserError
from fugaku_llm.shards.mixture import Mixture
from fugaku_llm.store import Artifact
from fugaku_llm.tokenizer import load_tokenizer
from fugaku_llm.tokenizer.measure import compression_table
from tests.conftest import REPOSITORY
from tests.corpus.harness import source
from tests.shards.tiny import prose, tiny_tokenizer
from tests.tokenizer.support import bilingual, gpt2_folder, logged, stock_model

pytestmark = pytest.mark.usefixtures("workdir")


def english(**keys):
    return source("en", prose("en", 200), language="en", **keys)


def japanese(**keys):
    return source("ja", prose("ja", 200), language="ja", **keys)


@pytest.fixture
def pinned():
    """A supplied model, as it arrives after merging onto the default config."""
    Path("mine.model").write_bytes(stock_model(bilingual(), byte_fallback=True))
    return {"path": "mine.model", "vocab_size": 8192}


def plan_of(sources, **keys):
    config = {"name": "test", "sources": sources, "stages": [], "tokenizer": {"vocab_size": 340}}
    return Plan.of(Settings.model_validate(config | keys))


def with_base(plan, folder):
    base = Artifact.of("base", 1)
    shutil.copytree(folder, base.path)
    return plan.model_copy(update={"tokens": plan_tokens(plan.settings, plan.corpus, base)})


def run(plan):
    """What Snakemake would run. Returns the mixture."""
    if plan.corpus.sources:
        build_corpus(plan.corpus)
    token_jobs.prepare_tokenizer(plan)
    token_jobs.measure_tokenizer(plan)
    for shards in plan.tokens.sources:
        for part in range(shards.parts):
            if not shards.markers[part].exists():
                token_jobs.shard_part(plan, shards.artifact.digest, part)
    token_jobs.mix_sources(plan)
    return Mixture(plan.tokens.mixture, 32, seed=1)


def samples(mixture):
    return [mixture.sample(number).tolist() for number in range(50)]


def inodes(plan):
    links = plan.tokens.shard_links()
    return {name: file.stat().st_ino for name, file in links.items() if file.suffix == ".bin"}


def held_out_text(plan, mixture, name):
    heldout = mixture.heldout(name)
    return load_tokenizer(plan.tokens.tokenizer.path).decode(heldout.read(0, len(heldout)))


def test_each_split_holds_exactly_its_documents():
    plan = plan_of([english(), japanese()])
    mixture, tokenizer = run(plan), load_tokenizer(plan.tokens.tokenizer.path)
    for clean in plan.corpus.sources:
        assert held_out_text(plan, mixture, clean.name) == "".join(read_texts(clean, "valid"))
        train, counts = list(read_texts(clean, "train")), mixture.token_counts(clean.name)
        assert counts[tokenizer.eos_id] == len(train)
        assert counts @ tokenizer.piece_bytes() == len("".join(train).encode())
    assert compression_table(plan.tokens.compression.path)["source"].tolist() == ["en", "ja"]


def test_the_number_of_parts_changes_no_token_and_no_training_run():
    settings = {"tokenizer": {"vocab_size": 340, "sample_bytes": 9000}}
    whole = plan_of([english(), japanese()], **settings)
    expected = samples(run(whole))
    shutil.rmtree("store")
    split = plan_of([english(), japanese()], corpus={"part_bytes": 10_000}, **settings)
    assert len(split.tokens.markers) > 4 * len(whole.tokens.markers)
    assert samples(run(split)) == expected
    assert split.train.artifact == whole.train.artifact


def test_more_parts_than_documents_write_no_empty_shard():
    plan = plan_of([source("few", prose(documents=3))], corpus={"part_bytes": 50})
    mixture = run(plan)
    assert len(plan.tokens.markers) > 3 >= len(inodes(plan))
    assert all(file.stat().st_size for file in plan.tokens.shard_links().values())
    assert mixture.token_counts("few")[mixture.eos_id] == 3
    assert mixture.heldout("few") is None


def test_a_file_edited_in_place_reuses_nothing_stale(pinned):
    before = plan_of([source("a", ["the cat"])], tokenizer=pinned)
    run(before)
    after = plan_of([source("a", ["the dog"])], tokenizer=pinned)
    text = load_tokenizer(before.tokens.tokenizer.path).decode(run(after).sample(0))
    assert "dog" in text and "cat" not in text
    assert after.train.artifact != before.train.artifact


def test_a_new_weight_keeps_the_tokenizer_and_the_shards():
    first, second = (plan_of([english(weight=w), japanese()]).tokens for w in (0.2, 0.3))
    assert (first.tokenizer, first.markers) == (second.tokenizer, second.markers)
    assert first.mixture.digest != second.mixture.digest


def test_with_a_pinned_tokenizer_only_changed_documents_are_encoded_again(pinned):
    keys = {"tokenizer": pinned, "stages": ["dedup"], "corpus": {"part_bytes": 20_000}}
    before = plan_of([english()], **keys)
    assert run(before).vocab_size == 340
    # The new source takes one document from the old, by holding a copy of it.
    taken = next(read_texts(before.corpus.sources[0], "train"))
    after = plan_of([source("new", [taken, *prose("ja")]), english()], **keys)
    run(after)
    redone = [name for name, inode in inodes(before).items() if inodes(after)[name] != inode]
    assert len(inodes(before)) > 3
    assert redone == ["shards/en/train-00000.bin"]


def test_a_damaged_shard_is_not_reused_and_the_advice_mends_it(pinned):
    first, second = (plan_of([english() | {"name": name}], tokenizer=pinned) for name in "ab")
    expected = samples(run(first))
    folder = first.tokens.sources[0].artifact.path
    os.truncate(folder / "train-00000.bin", 10)
    assert samples(run(second)) == expected
    with pytest.raises(UserError, match=f"Delete {folder} and run again"):
        run(first)
    shutil.rmtree(folder)
    assert samples(run(first)) == expected


def test_an_altered_tokenizer_is_noticed():
    plan = plan_of([english()])
    run(plan)
    tiny_tokenizer(prose("ja")).save(plan.tokens.tokenizer.path)
    with pytest.raises(UserError, match="has been altered"):
        token_jobs.shard_part(plan, plan.tokens.sources[0].artifact.digest, 0)


def test_supplied_shards_alone_give_the_samples_of_their_text_and_may_move(pinned):
    text = plan_of([english()], tokenizer=pinned, corpus={"part_bytes": 20_000})
    expected = samples(run(text))
    shutil.copytree(text.tokens.sources[0].artifact.path, "here")
    shutil.rmtree("store")
    here = plan_of([{"name": "en", "type": "shards", "path": "here"}], tokenizer=pinned)
    assert not here.corpus.sources
    assert samples(run(here)) == expected
    assert run(here).heldout("en")
    Path("here").rename("there")
    there = plan_of([{"name": "en", "type": "shards", "path": "there"}], tokenizer=pinned)
    assert samples(run(there)) == expected
    assert there.train.artifact == here.train.artifact
    for file in Path("there").glob("valid*"):
        file.unlink()
    with logged() as warnings:
        run(plan_of([{"name": "en", "type": "shards", "path": "there"}], tokenizer=pinned))
    assert "no held-out score" in warnings[0]


def test_a_base_models_tokenizer_is_the_runs():
    plan = with_base(plan_of([japanese()]), gpt2_folder())
    mixture = run(plan)
    assert (mixture.vocab_size, mixture.eos_id) == (50257, 50256)
    expected = "".join(read_texts(plan.corpus.sources[0], "valid"))
    assert held_out_text(plan, mixture, "ja") == expected


def test_a_supplied_tokenizer_must_be_the_base_models(pinned):
    tiny_tokenizer(prose()).save(Path("model"))
    with pytest.raises(UserError, match=r"not the tokenizer of model\.init_from"):
        run(with_base(plan_of([english()], tokenizer=pinned), "model"))


@pytest.mark.parametrize(
    ("other", "tokenizer", "message"),
    [
        ({"path": "en.jsonl"}, {"path": "gone.model"}, "tokenizer.path: Cannot read gone.model"),
        ({"path": "en.jsonl"}, {"path": "en.jsonl"}, "en.jsonl is not a SentencePiece model"),
        ({"path": "en.jsonl"}, {"per_language": {"jp": 400}}, "no source has `language: jp`"),
        ({"path": "en.jsonl", "weight": 1}, {}, "leaves no share for en"),
        ({"path": "x", "type": "shards"}, {}, "Set tokenizer.path"),
    ],
)
def test_planning_refuses_what_cannot_work(other, tokenizer, message):
    with pytest.raises(UserError, match=message):
        plan_of([english(), {"name": "other", **other}], tokenizer=tokenizer)


def test_stage_names_never_change_between_releases():
    plan = plan_of([source("a", ["the cat"], weight=2)])
    text = plan.corpus.sources[0].model_copy(update={"content": "fixed"})
    tokens = plan_tokens(plan.settings, plan.corpus.model_copy(update={"sources": [text]}), None)
    assert (tokens.tokenizer.digest, tokens.mixture.digest) == (
        "93c4698bced05d72",
        "b1868be5b4bcd3bc",
    )


@pytest.mark.full
def test_snakemake_makes_shards_and_remakes_deleted_ones():
    config = {"name": "mine", "sources": [english()], "stages": []}
    Path("my.yaml").write_text(yaml.safe_dump(config))
    snakemake = [sys.executable, "-m", "snakemake", "-s", REPOSITORY / "Snakefile"]
    command = [*snakemake, "shards", "--configfile", "my.yaml"]
    first = subprocess.run(command, capture_output=True, text=True, check=False)
    assert first.returncode == 0, first.stderr
    assert "tokenizer.vocab_size is 8,192" in first.stderr
    assert "characters per token" in next(Path("store/logs").glob("compression-*")).read_text()
    assert Path("results/mine/tokenizer/compression.csv").exists()
    shard = Path("results/mine/shards/en/train-00000.bin")
    content = shard.read_bytes()
    shutil.rmtree(shard.resolve().parent)
    subprocess.run(command, capture_output=True, check=True)
    assert shard.read_bytes() == content
