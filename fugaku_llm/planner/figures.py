"""What `plan` answers, as plain data."""

import math
from dataclasses import asdict
from typing import Any

from fugaku_llm.cluster.machine import Machine
from fugaku_llm.planner.estimate import Estimate
from fugaku_llm.planner.memory import evaluation_memory, export_memory
from fugaku_llm.planner.search import rank_layouts
from fugaku_llm.planner.search_memory import planned_search_memory
from fugaku_llm.planner.text_size import COMPRESSION, DOCUMENT_BYTES
from fugaku_llm.planner.workload import Workload

Figures = dict[str, Any]


def figures_of(
    estimate: Estimate, machine: Machine | None, nodes: int | None, vocabulary_given: bool
) -> Figures:
    work, hardware = estimate.work, estimate.hardware
    model, padded_size = work.architecture, work.words * work.parallel.tensor
    figures = {
        "format_version": 1,
        "name": estimate.settings.name,
        "machine": hardware.name,
        "basis": "modelled",
        "parameters": work.parameters,
        "model": model.model_dump() | {"padded_vocab_size": padded_size},
        "products": work.products if work.value_bytes == 4 else work.train.precision,
        "steps": estimate.steps,
        "tokens": estimate.tokens,
        **_layout(estimate),
        "blocks_per_stage": [stage.blocks for stage in work.stages],
        "stage_of_chunk": list(work.schedule.owners),
        "node_memory_bytes": hardware.memory_bytes,
        "export_memory_bytes": export_memory(model),
        "evaluation_memory_bytes": evaluation_memory(model),
        "search_memory_bytes": planned_search_memory(estimate.settings, estimate.text_sizes),
        "disk_bytes": estimate.disk,
        "audit": [
            {"rule": each.rule, "count": each.count, "limit": each.limit, "cause": each.cause}
            for each in estimate.demands
        ],
        "warnings": estimate.warnings,
        "fits": not estimate.problems,
        "problems": estimate.problems,
        "assumptions": _assumptions(estimate, vocabulary_given),
    }
    if nodes:
        figures |= _alternatives(estimate, machine, nodes)
    return figures


def _layout(estimate: Estimate) -> Figures:
    work, allocation = estimate.work, estimate.allocation
    keys = {"tensor", "pipeline", "data", "zero", "recompute", "schedule"}
    return {
        **work.parallel.model_dump(mode="json", include=keys),
        "chunks": len(work.schedule.chunks_of(0)),
        "micro_batch": work.micro_batch,
        "micro_batches": work.micro_batches,
        "threads": work.train.threads,
        "ranks": work.parallel.ranks,
        "ranks_per_node": estimate.hardware.ranks_per_node(work),
        "nodes": estimate.nodes,
        "memory_per_rank_bytes": estimate.memory.total,
        "memory_bytes": asdict(estimate.memory),
        "step_seconds": estimate.step.total,
        "step": asdict(estimate.step),
        "days": estimate.seconds / 86_400,
        "node_hours": estimate.nodes * estimate.seconds / 3600,
        "job": allocation
        and {
            "queue": allocation.queue.name,
            "shape": allocation.node_option,
            "hours": allocation.seconds / 3600,
            "submissions": math.ceil(estimate.seconds / allocation.seconds),
        },
    }


def _alternatives(estimate: Estimate, machine: Machine | None, nodes: int) -> Figures:
    def described(work: Workload) -> Figures:
        other = Estimate.of(estimate.settings, work, machine, estimate.hardware)
        return _layout(other) | {"speedup": estimate.step.total / other.step.total}

    filling, smaller = rank_layouts(estimate.work, estimate.hardware, nodes)
    return {
        "nodes_asked": nodes,
        "layouts": list(map(described, filling)),
        "smaller_layouts": list(map(described, smaller)),
    }


def _assumptions(estimate: Estimate, vocabulary_given: bool) -> list[str]:
    settings, work, hardware = estimate.settings, estimate.work, estimate.hardware
    core, fabric, train = hardware.core, hardware.fabric, work.train
    lines = [
        f"A core does {core.flops / 1e9:,.1f} GFLOP/s in {core.products} products, moves "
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
    elif work.value_bytes == 2:
        lines.append(f"{train.precision} is as fast as fp32. On most CPUs it is not.")
    if not (vocabulary_given or settings.tokenizer.path or settings.model.init_from):
        lines.append(
            f"The tokenizer will have {work.architecture.vocab_size:,} pieces (--vocab-size)."
        )
    sizes = list(zip(settings.sources, estimate.text_sizes, strict=True))
    if names := [source.name for source, size in sizes if size.kept_bytes and not size.measured]:
        lines.append(
            f"Cleaning drops nothing of {', '.join(names)}, whose documents have "
            f"{DOCUMENT_BYTES:,} bytes and compress {COMPRESSION:g} times."
        )
    if names := [source.name for source, size in sizes if not (size.kept_bytes or size.measured)]:
        lines.append(
            f"The text of {', '.join(names)} is not counted until it is here, or expected_bytes "
            "is stated. Shards hold each trained token once."
        )
    if names := [source.name for source, size in sizes if size.measured and not size.kept_bytes]:
        lines.append(
            f"Cleaning leaves nothing of a sample of {', '.join(names)}. Check its stages."
        )
    lines.append("Waiting in the queue, start-up, saving and the other stages are left out.")
    return lines
