from types import SimpleNamespace

import pytest
from scipy.stats import ttest_rel

from fugaku_llm.report.sweep.differences import differences
from fugaku_llm.report.sweep.page import _cell

SCORES = {
    "first": [2.0, 2.5, 3.0],
    "surely": [1.9, 2.41, 2.89],
    "maybe": [1.7, 2.6, 2.8],
    "alone": [9.0, None, None],
}


def run_of(setting, seed, value):
    return SimpleNamespace(
        setting=(setting,),
        divergence=value is None,
        plan=SimpleNamespace(settings=SimpleNamespace(train=SimpleNamespace(seed=seed))),
        heldout_texts=lambda: {"a": "same", "b": setting},
        headline=lambda: {("text", "bits_per_byte"): value, ("quiz", "acc"): value},
    )


def test_differences_are_paired_by_seed():
    runs = [run_of(name, *each) for name, values in SCORES.items() for each in enumerate(values)]
    (_, _, bits), (_, _, accuracy) = differences(runs)
    assert bits.verdict.tolist() == ["", "better", "may be luck", "one seed"]
    assert accuracy.verdict[1] == "worse" and bits.seeds.tolist() == [3, 3, 3, 1]
    low, high = ttest_rel(SCORES["surely"], SCORES["first"]).confidence_interval()
    assert (bits.difference[1], bits.margin[1]) == pytest.approx(
        ((low + high) / 2, (high - low) / 2)
    )
    assert (bits.spread[1], bits.deviation[0]) == pytest.approx((0.01, 0.5))


def test_only_common_sources_are_averaged_and_other_text_gets_no_verdict():
    runs = [run_of(name, seed, 1.0) for name in ("two", "three") for seed in (1, 2)]
    for run, sources in zip(runs, ("ab", "ab", "abc", "abc"), strict=True):
        found = {(f"heldout/{name}", "bits_per_byte"): ord(name) for name in sources}
        run.headline = found.copy
    tables = {task: table for task, _, table in differences(runs)}
    assert tables["mean of a, b"]["mean"].tolist() == [97.5, 97.5]
    verdicts = [tables[task].verdict[1] for task in ("mean of a, b", "heldout/a", "heldout/b")]
    assert verdicts == ["other text", "may be luck", "other text"]


def test_a_cell_is_no_formula_and_holds_no_password():
    assert _cell("=1+1", "export.licence") == "'=1+1" and _cell(-1, "x") == "-1"
    assert "secret" not in _cell(["https://me:secret@example.org/a"], "sources.a.url")
