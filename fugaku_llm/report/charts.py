"""Curves as inline SVG."""

import io
import warnings
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

_MOST_POINTS = 1000
# Text stays text, so the browser's fonts draw Japanese. The salt makes the ids repeatable.
_STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "fugaku-llm", "text.parse_math": False}


def loss_chart(metrics: pd.DataFrame) -> str:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(7, 3.4), layout="constrained")
        axes = figure.subplots()
        stride = -(-len(metrics) // _MOST_POINTS)
        means = metrics[["step", "loss"]].astype(float).groupby(metrics.index // stride).mean()
        axes.plot(means.step, means.loss, color="0.45", linewidth=1, label="training")
        for column in metrics.filter(like="heldout/"):
            scored = metrics.dropna(subset=column)
            axes.plot(scored.step, scored[column], "o-", markersize=4, label=column)
        axes.set(xlabel="step", ylabel="loss (nats a token)")
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None, "Type": None})
    return text.getvalue()[text.getvalue().index("<svg") :]
