"""The scaling law's fit, and the budget that is spent by it."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from fugaku_llm import cli
from fugaku_llm.planner import scaling
from fugaku_llm.planner.scaling import PUBLISHED, Fit, Law, NoLaw, Point
from fugaku_llm.store import write_json

GRID = list(product([10**7, 4 * 10**7, 16 * 10**7], [10**8, 10**9, 10**10]))


def points_of(law, grid=GRID, noise=0.0, seed=1):
    luck = np.random.default_rng(seed).normal(1, noise, len(grid))
    return [Point(n, d, law.loss(n, d) * each) for (n, d), each in zip(grid, luck, strict=True)]


def test_a_known_law_is_found_again():
    fit = Fit.of(points_of(PUBLISHED), 8192)
    assert fit.law == pytest.approx(PUBLISHED, rel=1e-3) and abs(fit.error) < 1e-4


def test_the_intervals_mostly_hold_the_truth(monkeypatch):
    monkeypatch.setattr(scaling, "_RESAMPLES", 40)
    held = []
    for seed in range(8):
        fit = Fit.of(points_of(PUBLISHED, noise=0.003, seed=seed), 8192)
        held += [low < getattr(PUBLISHED, k) < high for k, (low, high) in fit.intervals().items()]
        low, high = fit.band(10**9, 10**11)
        held.append(low < PUBLISHED.loss(10**9, 10**11) < high < 1.3 * low)
    assert np.mean(held) >= 0.8


def test_the_largest_run_is_truly_left_out(monkeypatch):
    monkeypatch.setattr(scaling, "_RESAMPLES", 1)
    fit = Fit.of(points := points_of(PUBLISHED, noise=0.003), 8192)
    spoilt = Fit.of([*points[:-1], points[-1]._replace(loss=points[-1].loss * 1.02)], 8192)
    assert spoilt.predicted == fit.predicted and spoilt.error < fit.error - 0.015


@pytest.mark.parametrize(
    ("points", "said"),
    [
        (points_of(PUBLISHED, GRID[:7]), "Here are 7"),
        (points_of(PUBLISHED, list(product([10, 20], range(1, 6)))), "over 2 and 5"),
        (points_of(PUBLISHED._replace(A=0), noise=0.003), "does not fall with size"),
    ],
)
def test_too_little_is_refused(points, said):
    with pytest.raises(NoLaw, match=said):
        Fit.of(points, 8192)


def planned(capsys, *words):
    cli.main(["plan", "--machine", "fugaku", "--json", *words])
    return json.loads(capsys.readouterr().out)


def test_a_budget_is_spent_near_the_laws_optimum_and_its_config_holds(workdir, capsys):
    figures = planned(capsys, "--budget", "2e3")
    assert figures["budget"]["law"] == "published" and figures["fits"]
    assert 1990 < figures["node_hours"] <= 2000 and figures["days"] <= 7
    _, a, b, alpha, beta = PUBLISHED
    work = figures["parameters"] * figures["tokens"]
    best = (alpha * a / beta / b) ** (1 / (alpha + beta)) * work ** (beta / (alpha + beta))
    assert 0.5 < figures["parameters"] / best < 2
    Path("chosen.json").write_text(json.dumps(figures["budget"]["config"]))
    again = planned(capsys, "chosen.json")
    assert all(again[key] == figures[key] for key in ("parameters", "tokens", "node_hours"))

    hungry = Fit.of(points_of(Law(1.8, 100, 8000, 0.35, 0.37)), 8192)
    write_json(Path("results/default/scaling.json"), hungry.model_dump(mode="json"))
    own = planned(capsys, "--budget", "2e3")
    assert "results/default/scaling.json" in own["budget"]["law_source"]
    assert own["parameters"] < figures["parameters"] / 4
    assert planned(capsys, "--budget", "2e3", "--fit", "published") == figures


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--budget", "1e-9"], "Raise the budget"),
        (["--budget", "9", "--fit", "x"], "has no scaling"),
    ],
)
def test_a_budget_that_cannot_be_planned_says_why(workdir, capsys, words, said):
    with pytest.raises(SystemExit, match=said):
        planned(capsys, *words)
