"""Gathers a run's tables and fills the template."""

import jinja2
import pandas as pd

from fugaku_llm.corpus.funnel import funnel
from fugaku_llm.pipeline.plan import Plan
from fugaku_llm.report.charts import loss_chart
from fugaku_llm.store import atomic_path, read_json
from fugaku_llm.tokenizer.measure import compression_table
from fugaku_llm.train.metrics import read_metrics


def _cell(value: object) -> str:
    if pd.isna(value):
        return "–"
    return (
        f"{value:,.3f}"
        if isinstance(value, float)
        else f"{value:,}"
        if isinstance(value, int)
        else str(value)
    )


def write_report(plan: Plan) -> None:
    architecture, mixture = plan.train.open(plan.settings)
    metrics = pd.DataFrame(read_metrics(plan.train.folder.metrics))
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("fugaku_llm.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters["cell"] = _cell
    page = templates.get_template("report.html").render(
        name=plan.settings.name,
        architecture=architecture,
        metrics=metrics,
        loss_chart=loss_chart(metrics),
        scores=pd.read_csv(plan.evaluation.path / "scores.csv"),
        samples=read_json(plan.evaluation.path / "samples.json")["samples"],
        funnel=funnel(plan.corpus),
        compression=compression_table(plan.tokens.compression.path),
        mixture=mixture.table(len(metrics) * plan.settings.train.global_batch),
    )
    with atomic_path(plan.report.path / "report.html") as draft:
        draft.write_text(page, encoding="utf-8")
    plan.report.finish()
