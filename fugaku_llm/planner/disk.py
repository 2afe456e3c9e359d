"""What a run leaves on the disk, by kind, and whether a quota has room for it."""

import math
from collections.abc import Sequence

import numpy as np

from fugaku_llm.cluster.machine import GIB, Machine
from fugaku_llm.config.run import Settings
from fugaku_llm.planner.text_size import TextSize
from fugaku_llm.planner.workload import Workload
from fugaku_llm.shards.megatron import token_type
from fugaku_llm.train.learning_rate import LearningRateSchedule
from fugaku_llm.units import memory_text

INTERMEDIATE = ("downloads", "working text", "keys")
"""What `prune --intermediate` frees."""
# By the vocabulary's size. Japanese, English and code lie within a fifth of these.
_BYTES_PER_TOKEN = {288: 1.05, 1024: 2.2, 8192: 3.8, 50_000: 4.6}
_INDEX_BYTES_PER_DOCUMENT = 20


def _shard_bytes(work: Workload, sizes: Sequence[TextSize]) -> float:
    model, train = work.architecture, work.train
    known = np.log(list(_BYTES_PER_TOKEN)), list(_BYTES_PER_TOKEN.values())
    per_token = float(np.interp(math.log(model.vocab_size), *known))
    tokens = sum(size.kept_bytes for size in sizes) / per_token
    documents = sum(size.kept_documents for size in sizes)
    if not all(size.kept_bytes for size in sizes):
        tokens = max(tokens, train.total_steps(model.context) * train.global_batch * model.context)
    # Each part's training and held-out shards count every id.
    counts = 2 * 8 * model.vocab_size * sum(size.parts for size in sizes)
    ids = (tokens + documents) * token_type(model.vocab_size).itemsize
    return ids + _INDEX_BYTES_PER_DOCUMENT * documents + counts


def _kept_checkpoints(settings: Settings, work: Workload) -> int:
    """The newest, and those that are spared, at the end of the run."""
    train, keep = work.train, work.train.keep_checkpoints
    schedule = LearningRateSchedule.of(train, work.architecture.context)
    spared = set(filter(None, [*settings.evaluate.checkpoints, schedule.stable_steps]))
    # Saves by the clock are taken to be frequent.
    periodic = range(0, schedule.steps, train.save_every or 1)[1:][-keep:]
    return len(spared.union(sorted({*periodic, *spared, schedule.steps})[-keep:]))


def disk_use(settings: Settings, work: Workload, sizes: Sequence[TextSize]) -> dict[str, int]:
    model, tuned = work.architecture, settings.instruct is not None
    muon = model.layers * sum(each.rows * each.columns for each in work.orthogonalised)
    checkpoint, runs = 12 * model.parameters - 4 * muon, 1 + tuned
    scored = len(settings.evaluate.checkpoints)
    exports = runs * (1 + settings.export.gguf / 2) + bool(settings.model.init_from) / 2 + scored
    kinds = {
        "downloads": sum(size.downloads for size in sizes),
        "working text": sum(size.working_text for size in sizes),
        "keys": sum(size.keys for size in sizes),
        "text": sum(size.final_text for size in sizes),
        "shards": _shard_bytes(work, sizes),
        "checkpoints": checkpoint * _kept_checkpoints(settings, work) * runs,
        # One is written before the oldest goes.
        "while saving": checkpoint,
        "model": 4 * model.parameters * exports,
    }
    return {kind: round(size) for kind, size in kinds.items()}


def quota_warning(disk: dict[str, int], machine: Machine | None) -> str | None:
    quota, total = (machine.rules.quota_gib or 0) * GIB if machine else 0, sum(disk.values())
    if not quota or total <= quota:
        return None
    # A fifth to spare, in round figures.
    unit = 1024 * GIB if total > 1024 * GIB else GIB
    warning = (
        f"The run needs {memory_text(total)}, and the quota is {memory_text(quota)} "
        f"(site.quota_gib). Apply for {memory_text(unit * math.ceil(1.2 * total / unit))}"
    )
    intermediate = sum(disk[kind] for kind in INTERMEDIATE)
    peak = max(total - intermediate, intermediate + disk["text"])
    if peak > quota:
        return f"{warning}."
    return (
        f"{warning}, or run the target `corpus` and then `fugaku-llm prune --intermediate "
        f"--delete`, which lowers the peak to {memory_text(peak)}."
    )
