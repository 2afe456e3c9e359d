"""From a sweep's runs to a scaling law, and its plot."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

import numpy as np
import pandas as pd

from fugaku_llm.planner.scaling import Fit, NoLaw, Point, weights_in_products
from fugaku_llm.report.charts import Chart, fit_chart
from fugaku_llm.report.numbers import compact
from fugaku_llm.report.sweep.runs import Run


def _size_and_length(run: Run) -> tuple[int, int]:
    facts = run.plan.train.folder.facts()
    tokens = facts.steps * run.plan.settings.train.global_batch * facts.architecture.context
    return weights_in_products(facts.architecture), tokens


def _loss(run: Run) -> float:
    """In nats a token, on the held-out text of the sources as they are mixed."""
    mixture = run.plan.train.open(run.plan.settings)[1]
    shares = dict(zip(mixture.source_names, mixture.shares(0), strict=True))
    losses = {name: each["value"] for name, each in run.plan.evaluation.facts()["heldout"].items()}
    if not sum(weights := [shares[name] for name in losses]):
        raise NoLaw("No source that is trained on has held-out text.")
    return fmean(losses.values(), weights)


def fit_of(runs: Sequence[Run]) -> Fit | None:
    """None unless sizes or lengths were swept. At each point, the best setting counts."""
    trained = [run for run in runs if run.plan.settings.train.steps]
    data = {run.plan.tokens.mixture.digest for run in trained}
    # Other data may give another vocabulary, and so a size that nobody asked for.
    if len({(run.plan.tokens.mixture.digest, _size_and_length(run)) for run in trained}) == len(
        data
    ):
        return None
    if len(data) > 1:
        raise NoLaw("Losses compare only on the same data and tokenizer, and these runs differ.")
    losses: dict[tuple[int, int], dict[tuple, list[float]]] = defaultdict(lambda: defaultdict(list))
    for run in (run for run in trained if not run.divergence):
        losses[_size_and_length(run)][run.setting].append(_loss(run))
    points = [Point(*at, min(map(fmean, found.values()))) for at, found in sorted(losses.items())]
    if not points:
        raise NoLaw("Every run has diverged.")
    return Fit.of(points, trained[0].plan.train.folder.facts().architecture.vocab_size)


def chart_of(fit: Fit) -> Chart:
    points = pd.DataFrame(fit.points)
    tokens = np.geomspace(points.tokens.min() / 1.2, points.tokens.max() * 2, 40)
    curves = {}
    for size, measured in points.groupby("parameters"):
        low, high = fit.band(size, tokens)
        line = pd.DataFrame({"value": fit.law.loss(size, tokens), "low": low, "high": high}, tokens)
        curves[f"{compact(size, 3)} weights"] = line, measured.set_index("tokens").loss
    return fit_chart("Held-out loss", "tokens (logarithmic scale)", curves)
