"""What a run asks of a site's storage, beside what the site allows.

The counts are upper bounds. `tests/audit/` holds them to what real ranks and tasks do.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fugaku_llm.cluster.allocation import Allocation
from fugaku_llm.cluster.machine import Machine
from fugaku_llm.cluster.storage import open_files, tasks_at_once
from fugaku_llm.config.run import Settings
from fugaku_llm.corpus.plan import count_buckets
from fugaku_llm.planner.text_size import TextSize
from fugaku_llm.train.crowds import RANKS_PER_FOLDER, file_readers, sample_readers
from fugaku_llm.train.launch.command import meeting_of

_LOGS_PER_FOLDER = 1000
"""As in mpiexec's `%/1000r`."""
FILES_PER_STEP = 5
"""A part's record, lock, claim, and text and drops or keys and their index."""
_FILES_PER_SHARD_PART, _FILES_PER_TASK, _OTHER_TASKS = 7, 6, 40


@dataclass(frozen=True)
class Demand:
    rule: str
    """A key of the queue table's `rules`."""
    count: int
    limit: int | None
    cause: str
    remedy: str

    @property
    def broken(self) -> bool:
        return self.limit is not None and self.count > self.limit

    @property
    def is_quota(self) -> bool:
        """A quota refuses nothing, since the user's may be larger."""
        return "quota" in self.rule


def title_of(rule: str) -> str:
    return rule.replace("_", " ").replace("quota files", "files in all")


def audit(
    settings: Settings, machine: Machine, allocation: Allocation, sizes: Sequence[TextSize]
) -> list[Demand]:
    """For each rule, the largest demand on it."""
    parallel, site, per_node = settings.parallel, settings.site, allocation.ranks_per_node
    ranks, cores = parallel.ranks, machine.compute.cores
    parts = sum(size.parts for size in sizes)
    searches = max((size.searches for size in sizes), default=0)
    tasks = 3 * parts + searches * count_buckets(parts, settings.corpus.max_parts) + _OTHER_TASKS
    at_once = min(parts, tasks_at_once(machine) or parts)
    fewer_parts = "Raise corpus.part_bytes."
    readers = [
        (sample_readers(parallel), "a shard", "Lower parallel.tensor."),
        (file_readers(parallel), "stored weights", "Lower parallel.tensor or parallel.pipeline."),
    ]
    if site.python and not site.environment:
        readers.append((ranks, "the files of site.python", "Use site.environment instead."))
    # The PJM profile starts ranks with mpiexec.
    by_mpi = machine.scheduler == "pjm" and parallel.launcher == "local"
    if meeting_of(parallel.model_copy(update={"launcher": "mpiexec"} if by_mpi else {})) != "mpi":
        readers.append((ranks, "rank 0's address", "Start the ranks with mpiexec, not on gloo."))
    tasks_read = at_once, "the plan, by data jobs", fewer_parts
    fullest = max((size.parts for size in sizes), default=0)
    chunks = [size.download_files for size in sizes]
    in_all = (
        sum(size.parts * (FILES_PER_STEP * size.steps + _FILES_PER_SHARD_PART) for size in sizes)
        + sum(chunks)
        + _FILES_PER_TASK * tasks
        + ranks * (settings.train.keep_checkpoints + 3)
    )
    candidates: dict[str, list[tuple[int, str, str]]] = {
        "processes_per_file": [*readers, tasks_read],
        "nodes_per_file": [*((min(r[0], allocation.nodes), *r[1:]) for r in readers), tasks_read],
        "writers_per_folder": [
            (min(ranks, RANKS_PER_FOLDER), "a checkpoint", "Use fewer ranks."),
            (min(ranks, _LOGS_PER_FOLDER), "the ranks' logs", "Use fewer ranks."),
            (at_once, "data jobs", fewer_parts),
        ],
        "entries_per_folder": [
            (_FILES_PER_SHARD_PART * fullest, "a source's shards", fewer_parts),
            (2 * tasks, "store/locks", fewer_parts),
            (max(chunks, default=0), "a download", "Divide the source."),
        ],
        "open_files_per_node": [
            (open_files(machine, per_node, packed=False), "training", "Raise train.threads."),
            (open_files(machine, min(cores, parts), packed=True), "data jobs", "Lower site.cores."),
        ],
        "quota_files": [(in_all, "the store", "Apply for more, or raise corpus.part_bytes.")],
    }
    return [
        Demand(rule, count, getattr(machine.rules, rule), cause, remedy)
        for rule, found in candidates.items()
        for count, cause, remedy in [max(found, key=lambda each: each[0])]
    ]


def explain(demand: Demand, machine: Machine) -> str:
    return (
        f"The run would have {demand.count:,} {title_of(demand.rule)} ({demand.cause}), and "
        f"{machine.name} allows {demand.limit:,}. {demand.remedy}"
    )


def refusals(demands: Iterable[Demand], machine: Machine) -> list[str]:
    return [explain(each, machine) for each in demands if each.broken and not each.is_quota]
