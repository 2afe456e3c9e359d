"""Gives each of a run's usual collectives to ours or the MPI library's, whichever is faster."""

import torch
import torch.distributed as dist

from fugaku_llm.collectives.contest import Contest
from fugaku_llm.progress import log
from fugaku_llm.train.engine.base import Engine, Traffic
from fugaku_llm.train.folder import RunFolder
from fugaku_llm.train.rank_sync import from_rank_zero


def keep_the_faster_collectives(engine: Engine, folder: RunFolder, layout: str) -> None:
    """A collective. The two add in different orders, so a resumed run keeps its first verdict."""
    usual = engine.usual_collectives()
    if not any(isinstance(getattr(g, "collectives", None), Contest) for g, *_ in usual.values()):
        return
    verdicts = from_rank_zero(folder.collective_verdicts)
    if verdicts.get(layout, {}).keys() != usual.keys():
        verdicts[layout] = {name: _library_wins(name, usual[name]) for name in usual}
        from_rank_zero(lambda: folder.write_collective_verdicts(verdicts))
    for name, (group, collective, length) in usual.items():
        group.collectives.award(collective, length, to_library=verdicts[layout][name])
    lost = [name for name in usual if verdicts[layout][name]]
    log.info("Left to MPI's own collectives, as the faster: %s.", ", ".join(lost) or "nothing")


def _library_wins(name: str, traffic: Traffic) -> bool:
    """All groups race at once, as they run in a step, and the slowest counts."""
    group, collective, length = traffic
    seconds = torch.tensor(group.collectives.time(collective, length))
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    ours, library = seconds.tolist()
    log.info("The %s takes us %.3f ms, and MPI %.3f ms.", name, 1e3 * ours, 1e3 * library)
    return library < ours
