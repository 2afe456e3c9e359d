"""What `train.precision: auto` means for a run: one choice, which every rank makes alike."""

import torch
import torch.distributed as dist

from fugaku_llm.config.train import TrainSettings
from fugaku_llm.kernels import build, trial
from fugaku_llm.kernels.native import WORTHWHILE
from fugaku_llm.progress import log
from fugaku_llm.train.folder import PrecisionChoice, RunFolder
from fugaku_llm.train.rank_sync import from_rank_zero

_NAMES = [name for sets in build.NARROW_SETS.values() for name in sets]


def shared_times(train: TrainSettings) -> dict[str, float]:
    """The ranks' mean, for the instruction sets that work on every one of them."""
    if (train.kernels, train.device) != ("tuned", "cpu"):
        return {}
    own = trial.relative_times(train.threads)
    totals = torch.tensor([[name in own, own.get(name, 0)] for name in _NAMES], dtype=torch.float64)
    dist.all_reduce(totals)
    ranks, rows = dist.get_world_size(), zip(_NAMES, totals.tolist(), strict=True)
    return {name: total / ranks for name, (having, total) in rows if having == ranks}


def _why(train: TrainSettings, speedups: dict[str, float]) -> str:
    if (train.kernels, train.device) != ("tuned", "cpu"):
        return "16-bit products need the tuned kernels, on CPUs"
    if not speedups:
        return "no 16-bit instructions are usable on every rank"
    rates = ", ".join(f"{name} {speedup:.2f}×" for name, speedup in speedups.items())
    return f"over fp32, products measured {rates}, and {WORTHWHILE}× is asked for"


def agree_on_products(train: TrainSettings, folder: RunFolder) -> str | None:
    """The 16-bit instruction set to train on, if any. A collective."""
    if train.precision != "auto":
        return None
    saved, earlier = from_rank_zero(lambda: (folder.checkpoints(), folder.precision_choices()))
    step = max(saved, default=0)
    earlier = [choice for choice in earlier if choice.step < step]
    times = shared_times(train)
    if earlier and (kept := earlier[-1]).instruction_set in (None, *times):
        log.info("Precision: %s, as earlier in this run.", kept)
        from_rank_zero(lambda: folder.write_precision_choices(earlier))
        return kept.instruction_set
    speedups = {name: round(1 / time, 2) for name, time in times.items()}
    choice = PrecisionChoice(step=step, instruction_set=trial.fastest(times), speedups=speedups)
    if earlier:
        log.warning(
            "This run has used %s, which cannot run here. It goes on with %s, and so rounds "
            "differently from now on.",
            earlier[-1],
            choice,
        )
    log.info("Precision: %s, since %s.", choice, _why(train, speedups))
    from_rank_zero(lambda: folder.write_precision_choices([*earlier, choice]))
    return choice.instruction_set
