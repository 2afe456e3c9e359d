from pathlib import Path

import pytest

from fugaku_llm.config.load import load_variants
from fugaku_llm.dag.sweep import named
from fugaku_llm.errors import UserError


def runs_of(*texts):
    files = [Path(f"{number}.yaml") for number in range(len(texts))]
    for file, text in zip(files, texts, strict=True):
        file.write_text(text, encoding="utf-8")
    return {run.settings.name: run for run in named(load_variants(files))}


pytestmark = pytest.mark.usefixtures("workdir")


@pytest.mark.parametrize(
    "text",
    [
        "sweep: {train.lr: [1e-3, 2.0e-3], train.seed: [1, 02]}",
        "sweep: {train: {lr: [0.001, 0.002], seed: [1, 2]}}",
    ],
)
def test_every_combination_is_a_run_named_by_its_values(text):
    found = {
        name: (r.settings.train.lr, r.settings.train.seed) for name, r in runs_of(text).items()
    }
    assert found == {f"default_lr-{a}_seed-{b}": (a, b) for a in (0.001, 0.002) for b in (1, 2)}


def test_lists_sections_and_their_items_can_be_swept():
    runs = runs_of("""
        stages: [normalize, near_dedup]
        train: {steps: 5}
        sweep:
          model: [{hidden: 64, layers: 2}, {hidden: 128}]
          sources.code.weight: [0.1]
          sources[0].stages: [[{use: "my.py:f", keep: 0.50}]]
          stages.near_dedup.threshold: [0.9]
          stages.normalize.use: [pii]
          train.tokens: [4096]
    """)
    first, second = (run.settings for run in runs.values())
    assert (first.model.layers, second.model.layers, second.model.hidden) == (2, 4, 128)
    assert [source.weight for source in first.sources] == [0.4, 0.3, 0.1]
    assert first.sources[0].stages[0].options == {"keep": 0.5}
    assert first.stages[1].options == {"threshold": 0.9} and first.train.total_steps(256) == 2


def test_a_recipe_follows_each_runs_width():
    narrow, wide = runs_of("{recipe: modern, sweep: {model.hidden: [256, 1024]}}").values()
    assert narrow.settings.train.lr > wide.settings.train.lr


def test_any_value_gives_a_distinct_folder_name():
    licences = ["../a b", "../A/b", "猫" * 60, "猫" * 61]
    names = runs_of(f"sweep: {{export.licence: {licences}}}")
    assert len({name.lower() for name in names}) == 4
    assert all("/" not in name and len(name.encode()) <= 100 for name in names)


def test_a_later_file_ends_a_sweep_or_one_of_its_keys():
    text = "sweep: {train.lr: [1, 2], train.seed: [1, 2]}"
    assert len(runs_of(text, "sweep: {train.lr: null}")) == 2
    assert len(runs_of(text, "sweep:")) == 1


@pytest.mark.parametrize(
    ("sweep", "said"),
    [
        ("train.lr: 0.1", "line 2: sweep.train.lr: expected a list"),
        ("train.lr: []", "expected a list"),
        ("train.rl: [1]", "line 2: train.rl: unknown key"),
        ("train.lr: [1, -1]", "line 2: train.lr: expected a number above 0.*\n.*train.lr: -1"),
        ("train.lr: [1e-3, 0.001]", "List each value once"),
        ("export.licence: [2026-01-01]", "finite numbers, text"),
        ("train.seed.x: [1]", "plain value"),
        ("sources.cod.weight: [1]", "Did you mean 'code'"),
        ("train.betas.1: [0.9]", "sweep whole lists"),
        ("evaluate.checkpoints: [[1], [2]]", "cannot vary"),
        ("name: [a, b]", "same for all runs"),
        ("- train.lr", "expected keys with lists"),
        (f"train.seed: {list(range(257))}", "257 runs"),
    ],
    ids=lambda text: text[:25],
)
def test_a_mistake_is_named(sweep, said):
    with pytest.raises(UserError, match=said):
        runs_of(f"sweep:\n  {sweep}")
