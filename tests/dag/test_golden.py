"""A changed hash orphans users' runs. Mend the code, not these values."""

from pathlib import Path

import pytest

from fugaku_llm.config.load import load_settings, merge
from fugaku_llm.config.train import PLACEMENT_KEYS, TrainSettings
from fugaku_llm.dag.plan import Plan
from fugaku_llm.model.gpt2 import GPT2
from fugaku_llm.model.weights import RandomWeights, Region

CONFIG = {
    "sources": [{"name": "a", "path": "a.txt", "language": "ja"}],
    "stages": ["normalize", "language", "quality", "pii", "dedup", "near_dedup"],
    "train": {"lr": 1e-3},
}


@pytest.fixture
def plan_with(workdir):
    Path("a.txt").write_text("吾輩は猫である。", encoding="utf-8")
    return lambda **changes: Plan.of(load_settings(overrides=merge(CONFIG, changes)))


def folders(plan):
    tokens = plan.tokens
    stages = [plan.corpus.sources[0].artifact, tokens.tokenizer, tokens.sources[0].artifact]
    return [stage.path.name for stage in (*stages, plan.train.artifact, plan.export)]


def test_the_hashes_of_local_files(plan_with):
    assert folders(plan_with()) == [
        "corpus-c942f175b2164e23",
        "tokenizer-ccc709d8f12f8cca",
        "shards-2eb530fc71664ef7",
        "train-2fde2a9aa8b423ed",
        "model-cdb2c2445afed870",
    ]


def test_the_hashes_of_the_default_run(workdir):
    assert folders(Plan.of(load_settings())) == [
        "corpus-bb1afc294add4844",
        "tokenizer-dc10a1db63c73948",
        "shards-b817693ed761d3a0",
        "train-e8671edf92f9671f",
        "model-558c31c975f87bb6",
    ]


def test_the_defaults_that_the_hashes_leave_out(workdir):
    settings = load_settings().model_dump(mode="json")
    released = {
        "corpus": {
            "heldout_share": 0.03,
            "heldout_bytes": 10000000,
            "part_bytes": 32000000,
            "max_parts": 32,
        },
        "tokenizer": {
            "vocab_size": 8192,
            "per_language": None,
            "path": None,
            "sample_bytes": None,
            "character_coverage": 0.9995,
        },
        "model": {
            "layers": 4,
            "hidden": 256,
            "heads": 4,
            "context": 256,
            "dropout": 0.0,
            "init_std": 0.02,
            "init_from": None,
        },
        "train": {
            "steps": 300,
            "tokens": None,
            "global_batch": 8,
            "lr": 0.002,
            "min_lr": None,
            "warmup_steps": None,
            "warmup_tokens": None,
            "weight_decay": 0.1,
            "betas": [0.9, 0.95],
            "eps": 1e-08,
            "clip": 1.0,
            "seed": 1,
            "precision": "fp32",
        },
    }
    for section, defaults in released.items():
        assert {key: settings[section][key] for key in defaults} == defaults


def test_the_initial_weights():
    model = GPT2(layers=1, hidden=8, heads=1, context=8, vocab_size=300)
    values = RandomWeights(model, seed=1, std=1.0).read(Region("tokens", range(99, 100), range(3)))
    assert values[0].tolist() == pytest.approx([-0.0413228, -0.3718834, 1.2310836])


def test_placement_and_implied_values_stay_out_of_the_hash(plan_with):
    placement = {
        **dict.fromkeys(PLACEMENT_KEYS, 2),
        **{"kernels": "torch", "device": "cuda", "warmup_steps": 30, "min_lr": 1e-4},
    }
    layout = {"tensor": 2, "pipeline": 2, "data": 1, "recompute": True, "collectives": "native"}
    assert folders(plan_with(name="b", train=placement, parallel=layout)) == folders(plan_with())


def test_every_other_training_key_starts_a_new_run(plan_with):
    others = {"precision": "bf16", "betas": [0.8, 0.9], "min_lr": 1e-5, "lr_factors": {"head": 2}}
    others |= {"schedule": "cosine", "optimizer": "adamw", "decay_weights": {"a": 1}}
    others |= {"document_mask": True} | dict.fromkeys(("decay_share", "momentum", "z_loss"), 0.1)
    keys = [key for key in TrainSettings.model_fields if key not in PLACEMENT_KEYS]
    base = {"schedule": "wsd", "optimizer": "muon"}
    runs = {plan_with(train=base | {key: others.get(key, 4)}).train.artifact for key in keys}
    assert len(runs - {plan_with(train=base).train.artifact}) == len(keys)
