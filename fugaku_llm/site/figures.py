"""What `plan` answers, as plain data."""

import math
from dataclasses import asdict
from typing import Any

from fugaku_llm.cluster.machine import Machine
from fugaku_llm.planner.memory import evaluation_memory, export_memory
from fugaku_llm.planner.search import rank_layouts
from fugaku_llm.planner.workload import Workload
from fugaku_llm.site.outlook import Outlook

Figures = dict[str, Any]


def figures_of(
    outlook: Outlook, machine: Machine | None, nodes: int | None, vocabulary_given: bool
) -> Figures:
    work, hardware = outlook.work, outlook.hardware
    model = work.architecture
    figures = {
        "format_version": 1,
        "name": outlook.settings.name,
        "machine": hardware.name,
        "basis": "modelled",
        "parameters": work.parameters,
        "model": model.model_dump()
        | {"padded_vocab_size": model.padded_vocab_size(work.parallel.tensor)},
        "steps": outlook.steps,
        "tokens": outlook.tokens,
        **_layout(outlook),
        "blocks_per_stage": [stage.blocks for stage in work.stages],
        "node_memory_bytes": hardware.memory_bytes,
        "export_memory_bytes": export_memory(model),
        "evaluation_memory_bytes": evaluation_memory(model),
        "disk_bytes": outlook.disk,
        "fits": not outlook.problems,
        "problems": outlook.problems,
        "assumptions": _assumptions(outlook, vocabulary_given),
    }
    if nodes:
        figures |= _alternatives(outlook, machine, nodes)
    return figures


def _layout(outlook: Outlook) -> Figures:
    work, allocation = outlook.work, outlook.allocation
    keys = {"tensor", "pipeline", "data", "zero", "recompute"}
    return {
        **work.parallel.model_dump(mode="json", include=keys),
        "micro_batch": work.micro_batch,
        "micro_batches": work.micro_batches,
        "threads": work.train.threads,
        "ranks": work.parallel.ranks,
        "ranks_per_node": outlook.hardware.ranks_per_node(work),
        "nodes": outlook.nodes,
        "memory_per_rank_bytes": outlook.memory.total,
        "memory_bytes": asdict(outlook.memory),
        "step_seconds": outlook.step.total,
        "step": asdict(outlook.step),
        "days": outlook.seconds / 86_400,
        "node_hours": outlook.nodes * outlook.seconds / 3600,
        "job": allocation
        and {
            "queue": allocation.queue.name,
            "shape": allocation.node_option,
            "hours": allocation.seconds / 3600,
            "submissions": math.ceil(outlook.seconds / allocation.seconds),
        },
    }


def _alternatives(outlook: Outlook, machine: Machine | None, nodes: int) -> Figures:
    def described(work: Workload) -> Figures:
        other = Outlook.of(outlook.settings, work, machine, outlook.hardware)
        return _layout(other) | {"speedup": outlook.step.total / other.step.total}

    filling, smaller = rank_layouts(outlook.work, outlook.hardware, nodes)
    return {
        "nodes_asked": nodes,
        "layouts": list(map(described, filling)),
        "smaller_layouts": list(map(described, smaller)),
    }


def _assumptions(outlook: Outlook, vocabulary_given: bool) -> list[str]:
    settings, work, hardware = outlook.settings, outlook.work, outlook.hardware
    core, fabric, train = hardware.core, hardware.fabric, work.train
    lines = [
        f"A core does {core.flops / 1e9:,.1f} GFLOP/s in products, moves "
        f"{core.bytes_per_second / 1e9:,.1f} GB/s, and spends {core.call_seconds * 1e6:,.0f} µs "
        f"of Python on an operator ({hardware.core_basis})."
    ]
    if work.parallel.ranks > 1:
        each = fabric.latency + fabric.message_seconds
        lines.append(
            f"A link carries {fabric.bytes_per_second / 1e9:,.2f} GB/s, and a message costs "
            f"{each * 1e6:,.0f} µs ({hardware.fabric_basis})."
        )
    if train.threads > 1:
        lines.append(f"A rank's {train.threads} threads are {train.threads} times as fast as one.")
    if train.device != "cpu":
        lines.append("GPUs are not modelled: the times are those of CPU cores.")
    elif train.precision != "fp32":
        lines.append(f"{train.precision} is as fast as fp32. On most CPUs it is not.")
    if not (vocabulary_given or settings.tokenizer.path or settings.model.init_from):
        lines.append(
            f"The tokenizer will have {work.architecture.vocab_size:,} pieces (--vocab-size)."
        )
    lines.append(
        "Shards hold each trained token once. Text counts only for sources that state max_bytes "
        "or expected_bytes."
    )
    lines.append("Waiting in the queue, start-up, saving and the other stages are left out.")
    return lines
