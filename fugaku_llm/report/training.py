"""The curves of a training run, and where its time went."""

import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from fugaku_llm.errors import UserError
from fugaku_llm.report.charts import COLOURS, Chart, line_chart, thinned
from fugaku_llm.train.divergence import last_steps
from fugaku_llm.train.folder import RunFolder
from fugaku_llm.train.metrics import read_metrics


def metrics_table(path: Path) -> pd.DataFrame:
    if not (rows := read_metrics(path)):
        raise UserError(f"{path} is empty or missing. Copy it back from the newest checkpoint.")
    return pd.DataFrame(rows).set_index("step").astype(float)


@dataclass(frozen=True)
class Training:
    metrics: pd.DataFrame
    log: str = ""

    @classmethod
    def read(cls, folder: RunFolder) -> "Training":
        log = folder.log.read_text("utf-8", "replace") if folder.log.exists() else ""
        return cls(metrics_table(folder.metrics), log)

    @property
    def steps(self) -> int:
        return len(self.metrics)

    @property
    def tokens(self) -> float:
        return float(self.metrics.tokens.iloc[-1])

    @property
    def seconds(self) -> float:
        return float(self.metrics.seconds.sum())

    @property
    def skipped(self) -> int:
        return int(self.metrics.grad_norm.isna().sum())

    @property
    def last_losses(self) -> pd.Series:
        return self.metrics.loss.tail(last_steps(self.steps))

    @property
    def share_of_peak(self) -> float:
        """By time, so that slow steps count for as long as they took."""
        known = self.metrics.dropna(subset="share_of_peak")
        weights = known.seconds / known.seconds.sum()
        return float((known.share_of_peak * weights).sum(min_count=1))

    @property
    def resumed_at(self) -> list[int]:
        return sorted({int(step) for step in re.findall(r"Resuming from step (\d+)", self.log)})

    def logged(self, topic: str) -> list[str]:
        """What the launches said of their kernels, collectives or software, each once."""
        return list(dict.fromkeys(re.findall(rf" INFO {topic}: (.*)", self.log)))

    def time_spent(self) -> dict[str, float]:
        """Seconds, without the time between launches, which is a queue's and not the run's."""
        metrics = self.metrics
        gaps = (metrics["time"].diff() - metrics.seconds).clip(lower=0)
        gaps = gaps.drop([step + 1 for step in self.resumed_at], errors="ignore")
        return {
            "Computing": metrics.compute_seconds.sum(),
            "Collectives": metrics.communication_seconds.sum(),
            "Waiting in the pipeline": metrics.idle_seconds.sum(),
            "Between steps: checkpoints, held-out losses": gaps.sum(),
        }

    def curve(self, column: str, title: str, *, from_zero: bool = False) -> Chart | None:
        return line_chart(title, {"": thinned(self.metrics[column])}, from_zero=from_zero)

    def heldout_chart(self, title: str) -> Chart | None:
        losses = self._columns("heldout/")
        if len((before := self._columns("heldout_before/")).columns):
            losses = pd.concat([before.head(1).set_axis([0]), losses])
        if len(losses.columns) <= COLOURS:
            return line_chart(title, {source: thinned(losses[source]) for source in losses})
        spread = {
            "value": thinned(losses.mean(axis=1))["value"],
            "low": thinned(losses.min(axis=1)).low,
            "high": thinned(losses.max(axis=1)).high,
        }
        label = f"mean and range of {len(losses.columns)} sources"
        return line_chart(title, {label: pd.DataFrame(spread)})

    def _columns(self, prefix: str) -> pd.DataFrame:
        names = [name for name in self.metrics if name.startswith(prefix)]
        return self.metrics[names].rename(columns=lambda name: name.removeprefix(prefix))
