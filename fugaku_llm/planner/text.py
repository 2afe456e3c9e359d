"""What `plan` answers, as text."""

import textwrap

from fugaku_llm.config.parallel import schedule_text
from fugaku_llm.planner.audit import title_of
from fugaku_llm.planner.figures import Figures
from fugaku_llm.planner.search import HEADROOM
from fugaku_llm.units import duration_text, memory_text

_LAYOUTS_SHOWN = 8
_LABEL_WIDTH = 12


def _parts(sizes: dict[str, int]) -> str:
    return ", ".join(f"{name} {memory_text(size)}" for name, size in sizes.items() if size)


def _recompute(layout: Figures) -> str:
    stages = layout["recompute"]
    return str(stages).lower() if stages else "false"


def _schedule(layout: Figures) -> str:
    return schedule_text(layout["schedule"], layout["chunks"])


def sheet(figures: Figures) -> str:
    model, step, job = figures["model"], figures["step"], figures["job"]
    days, hours = figures["days"], figures["node_hours"]
    search = figures["search_memory_bytes"]
    rows = {
        "Model": [
            f"{figures['parameters']:,} parameters",
            "{layers} layers, hidden {hidden}, {heads} heads, context {context}, vocabulary "
            "{vocab_size:,} padded to {padded_vocab_size:,}".format(**model),
        ],
        "Layout": [
            "tensor {tensor} × pipeline {pipeline} × data {data} = {ranks:,} ranks, ZeRO {zero}, "
            "threads {threads}".format(**figures),
            "{micro_batches} × micro-batch {micro_batch} a step".format(**figures)
            + f", {_schedule(figures)}" * (figures["pipeline"] > 1),
            f"blocks by stage {figures['blocks_per_stage']}, recompute {_recompute(figures)}",
        ],
        "Memory": [
            f"{memory_text(figures['memory_per_rank_bytes'])} on the largest rank, "
            f"{figures['ranks_per_node']:,} to a node of "
            f"{memory_text(figures['node_memory_bytes'])}",
            _parts(figures["memory_bytes"]),
            f"export takes {memory_text(figures['export_memory_bytes'])}, and evaluation "
            f"{memory_text(figures['evaluation_memory_bytes'])}",
            *[f"a search for duplicates takes {memory_text(search)}"] * bool(search),
        ],
        "Step": [
            duration_text(figures["step_seconds"]),
            ", ".join(
                f"{name} {duration_text(seconds)} ({seconds / figures['step_seconds']:.0%})"
                for name, seconds in step.items()
            ).replace("idle", "pipeline idle"),
        ],
        "Run": [
            f"{duration_text(86_400 * days)}, {hours:,.{2 if hours < 100 else 0}f} node-hours",
            "{steps:,} steps, {tokens:,} tokens".format(**figures),
        ],
        "Disk": [memory_text(sum(figures["disk_bytes"].values())), _parts(figures["disk_bytes"])],
        "Job": [
            f"{figures['nodes']:,} nodes in {job['queue'] or 'the default queue'}, "
            f"node={job['shape']}",
            f"{job['submissions']:,} × up to {job['hours']:g} hours",
        ]
        if job
        else [],
        "Site rules": [
            "{count:,} of {limit:,} {0} ({cause})".format(title_of(each["rule"]), **each)
            for each in figures["audit"]
        ],
        "Assumed": figures["assumptions"],
        "Warning": figures["warnings"],
        "Refused": figures["problems"],
    }
    lines = [f"{figures['name']} on {figures['machine']} (modelled)", ""]
    for label, texts in rows.items():
        if label in ("Disk", "Assumed", "Warning", "Refused"):
            texts = [
                line for text in texts for line in textwrap.wrap(text, 88, subsequent_indent="  ")
            ]
        lines += [f"{'' if n else label:{_LABEL_WIDTH}}{line}" for n, line in enumerate(texts)]
    if "layouts" in figures:
        lines += _alternatives(figures)
    if "budget" in figures:
        lines += _budget(figures["budget"])
    return "\n".join(lines)


def _budget(budget: Figures) -> list[str]:
    import pandas as pd
    import yaml

    interval = budget["loss_interval"]
    loss = f"{budget['loss']:.3f}" + (
        " (90%: {:.3f} to {:.3f})".format(*interval) if interval else ""
    )
    prose = [
        f"That is the best use of {budget['node_hours']:,g} node-hours, with a predicted loss of "
        f"{loss}, by {budget['law_source']}.",
        *budget["notes"],
    ]
    commas = dict.fromkeys(("parameters", "tokens", "nodes"), "{:,}".format)
    table = pd.DataFrame(budget["models"]).to_string(
        index=False, formatters=commas | {"loss": "{:.3f}".format}
    )
    config = yaml.safe_dump(budget["config"], sort_keys=False, default_flow_style=None, width=200)
    return [
        "",
        *textwrap.wrap(" ".join(prose), 100),
        "",
        table,
        "",
        "Save this as a file, and give it after your config:",
        textwrap.indent(config.rstrip(), "  "),
    ]


def _alternatives(figures: Figures) -> list[str]:
    asked, layouts, smaller = (figures[k] for k in ("nodes_asked", "layouts", "smaller_layouts"))
    if not layouts:
        return [
            "",
            f"On {asked:,} nodes, no layout fits in memory with {HEADROOM - 1:.0%} to spare. "
            "Ask for more nodes, or raise train.threads so that fewer ranks share one.",
        ]
    lines = ["", f"Layouts for {asked:,} nodes, fastest first", *_recommending(layouts)]
    return lines + (
        ["", "Faster still, on fewer nodes", *_recommending(smaller)] if smaller else []
    )


def _recommending(layouts: list[Figures]) -> list[str]:
    best = layouts[0]
    return [
        *_table(layouts),
        f"The first is {best['speedup']:.2f} times as fast as the config's own layout:",
        "  parallel: {{tensor: {tensor}, pipeline: {pipeline}, data: {data}, zero: {zero}, "
        "recompute: {stages}, schedule: {schedule}, chunks: {parts}, shape: null}}".format(
            **best,
            stages=_recompute(best),
            parts="null" if best["schedule"] == "1f1b" else best["chunks"],
        ),
        f"  train: {{micro_batch: {best['micro_batch']}}}",
    ]


def _table(layouts: list[Figures]) -> list[str]:
    import pandas as pd

    table = pd.DataFrame(
        {
            **{
                key: layout[key]
                for key in ("tensor", "pipeline", "data", "zero", "schedule", "chunks")
            },
            "micro": layout["micro_batch"],
            "recompute": _recompute(layout),
            "nodes": f"{layout['nodes']:,}",
            "queue": (layout["job"] or {"queue": "none"})["queue"] or "default",
            "memory": memory_text(layout["memory_per_rank_bytes"]),
            "step": duration_text(layout["step_seconds"]),
            "idle": f"{layout['step']['idle'] / layout['step_seconds']:.0%}",
            "run": duration_text(86_400 * layout["days"]),
            "speed-up": f"{layout['speedup']:.2f}",
        }
        for layout in layouts[:_LAYOUTS_SHOWN]
    )
    more = len(layouts) - _LAYOUTS_SHOWN
    return [table.to_string(index=False), *[f"and {more} more with --json"] * (more > 0)]
