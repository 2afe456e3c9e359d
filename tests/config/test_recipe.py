from pathlib import Path

import pytest

from fugaku_llm.bundle import DEFAULT_CONFIG
from fugaku_llm.config.effects import idle_settings
from fugaku_llm.config.load import load_settings
from fugaku_llm.config.recipe import as_config
from fugaku_llm.dag.driver import Driver
from fugaku_llm.dag.plan import Plan
from fugaku_llm.dag.records import updated_record, write_run
from fugaku_llm.errors import UserError
from fugaku_llm.processes import DRIVER_VARIABLE

pytestmark = pytest.mark.usefixtures("workdir")


def modern(**keys):
    return load_settings(overrides={"recipe": "modern", **keys})


def test_only_the_default_run_and_those_who_name_it_get_it(monkeypatch):
    monkeypatch.setenv(DRIVER_VARIABLE, "")
    Path("my.yaml").write_text("name: mine")

    def recipe(config, files=(), standalone=True):
        driver = Driver(config, files, main=False, dry_run=True, standalone=standalone)
        return driver.plans[0].settings.recipe

    assert load_settings([DEFAULT_CONFIG]) == modern()
    assert recipe({}) == recipe({"parallel": {"data": 1}}) == "modern"
    assert recipe({"name": "mine"}, [Path("my.yaml")]) == recipe({"name": "x"}) == "fugaku"
    assert recipe({}, standalone=False) == "fugaku"
    stored = Plan.of(load_settings())
    write_run(updated_record(stored, stored.write()))
    assert (recipe({}), recipe({"recipe": "modern"})) == ("fugaku", "modern")
    stored = Plan.of(modern())
    write_run(updated_record(stored, stored.write()))
    assert (recipe({"train": {"steps": 600}}), recipe({"name": "x"})) == ("modern", "fugaku")


def test_typed_keys_win_and_survive_the_plan():
    train = {"precision": "fp32", "lr": 2e-3, "decay_steps": 5, "lr_factors": {"head": 1}}
    settings = modern(train=train, model={"family": "gpt2"}, corpus={"heldout_apart": False})
    stored = Plan.read(Plan.of(settings).write()).settings
    assert stored.model_dump() == settings.model_dump()
    assert (stored.train.precision, stored.train.lr, stored.train.decay_steps) == ("fp32", 2e-3, 5)
    assert stored.train.lr_factors.head == 1 != stored.train.lr_factors.vectors
    assert (stored.train.optimizer, stored.model.shape()["tie_embeddings"]) == ("muon", True)


@pytest.mark.parametrize(
    "keys",
    [
        {"train": {"optimizer": "adamw", "schedule": "cosine"}},
        {"train": {"min_lr": 3e-3, "warmup_tokens": 5000}},
        {"model": {"init_from": "someone/model"}, "train": {"steps": 0}},
        {"model": {"heads": 1}, "corpus": {"heldout_share": 0}},
        {"model": {"init_std": 0.01}},
        {"model": {"kv_heads": None}},
        {"model": None, "train": None, "corpus": None},
    ],
    ids=str,
)
def test_it_fills_in_nothing_that_the_user_is_then_blamed_for(keys):
    assert not list(idle_settings(modern(**keys)))


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"train": {"lr": 2e-3, "optimizer": "adamw", "schedule": "cosine", "precision": "fp32"}},
        {"train": {"decay_steps": 3, "warmup_tokens": 9, "lr_factors": {"head": 1}}},
        {"model": {"init": "gpt2", "kv_heads": 4}, "corpus": {"heldout_apart": False}},
    ],
    ids=str,
)
def test_the_config_that_a_report_shows_is_the_same_run(keys):
    settings = modern(**keys)
    assert load_settings(overrides=as_config(settings)).model_dump() == settings.model_dump()


def test_the_values_never_change():
    found = [
        modern(model={"hidden": hidden, "heads": heads}, train={"global_batch": batch})
        for hidden, heads, batch in ((128, 1, 8), (256, 4, 8), (512, 8, 32), (4096, 32, 4096))
    ]
    assert [
        (s.train.lr, s.train.momentum, s.train.betas[0], s.train.warmup_steps, s.model.kv_heads)
        for s in found
    ] == [
        (0.0202, 0.75, 0.5, 0, None),
        (0.012, 0.75, 0.5, 0, 2),
        (0.0101, 0.875, 0.75, 16, 4),
        (0.003, 0.95, 0.9, 240, 16),
    ]
    assert Plan.of(modern()).train.artifact.digest == "51fc6d70bb5dfc0d"


def test_nothing_follows_the_length():
    short, long = (Plan.of(modern(train={"steps": steps})).train for steps in (40, 70_000))
    assert short.trunk == long.trunk is not None and short.artifact != long.artifact


@pytest.mark.parametrize(
    ("train", "said"),
    [
        ({"decay_weights": {"cod": 1}}, "Did you mean 'code'"),
        ({"decay_weights": {"code": 0}}, "above 0"),
        ({"decay_weights": {"code": 1}, "schedule": "cosine"}, "schedule: wsd"),
        ({"decay_steps": 1, "decay_tokens": 1}, "the same thing"),
        ({"global_batch": "many"}, "train.global_batch: expected a whole number"),
    ],
)
def test_a_mistake_is_named(train, said):
    with pytest.raises(UserError, match=said):
        modern(train=train)
