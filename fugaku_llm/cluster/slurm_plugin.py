"""What we make up for when Snakemake's own Slurm plugin submits the jobs."""

import sys
import time
from contextlib import suppress
from pathlib import Path

from fugaku_llm.bundle import ROOT, SCRIPTS
from fugaku_llm.cluster.machine import Machine, read_table
from fugaku_llm.config.site import SiteSettings
from fugaku_llm.errors import UserError
from fugaku_llm.progress import log
from fugaku_llm.schedulers.base import NoAnswer
from fugaku_llm.schedulers.slurm import jobs_from_here, sizes_of_nodes, state_of
from fugaku_llm.store import STORE
from fugaku_llm.store.atomic import remove

# From `slurm-jobname-prefix` in the profile.
_JOB_PREFIX = "fugaku-llm_"
_SENT_PLANS = Path(".snakemake/slurm-plans")
# Slurm kills a job at its request. The planner is good to 15%, and two Snakemakes run beside a job.
_MARGIN, _EXTRA_BYTES = 1.2, 600_000_000


def with_margin(memory_bytes: int) -> float:
    return _MARGIN * memory_bytes + _EXTRA_BYTES


def outwait_earlier_jobs(poll_seconds: float) -> None:
    """The plugin forgets a dead driver's jobs, and would submit their twins."""
    announced = False
    while True:
        try:
            if not (ids := jobs_from_here(_JOB_PREFIX)):
                remove(_SENT_PLANS)
                return
        except NoAnswer as error:
            if not announced:
                raise UserError(f"Slurm gives no answer: {error}") from None
        if not announced:
            log.info("Waiting for an earlier driver's jobs. To end them: scancel %s", " ".join(ids))
        announced = True
        time.sleep(poll_seconds)


def note_plan(file: Path) -> None:
    """Jobs of this plan may wait in Slurm's queue from now on, and outlive their driver."""
    _SENT_PLANS.mkdir(parents=True, exist_ok=True)
    (_SENT_PLANS / file.name).touch()


def plans_in_queue() -> set[Path]:
    """Slurm does not tell which plan a job has, so any job from here keeps all that were sent."""
    sent = {STORE / "plans" / note.name for note in _SENT_PLANS.glob("*.json")}
    with suppress(NoAnswer):
        return sent if sent and jobs_from_here(_JOB_PREFIX) else set()
    return sent


def check_paths() -> None:
    unquotable = "'\"`$%\\\n"
    # The plugin does not quote the interpreter at all.
    paths = {Path.cwd(): unquotable, SCRIPTS: unquotable, Path(sys.executable): unquotable + " "}
    for path, characters in paths.items():
        if found := next((c for c in str(path) if c in characters), None):
            raise UserError(
                f"Snakemake's Slurm plugin cannot pass on the {found!r} in {path}. "
                "Use a folder without it."
            )


def fitted_to_partition(machine: Machine, site: SiteSettings) -> Machine:
    """The profile only guesses a node's size, by which training's nodes are counted."""
    guess = read_table(Machine, ROOT / "profiles/slurm/machine.yaml").compute
    if site.cores or machine.compute.cores != guess.cores or site.machine:
        return machine
    if not (found := sizes_of_nodes(site.queue)):
        return machine
    cores, mebibytes = max(found)
    # Other rules go to other partitions, and were never refused below the guess.
    memory = site.memory_gib or max(machine.compute.memory_gib, mebibytes / 1024)
    node = machine.compute.model_copy(update={"cores": cores, "memory_gib": memory})
    return machine.model_copy(update={"nodes": machine.nodes | {"compute": node}})


def state_after_node_failure(job_id: str) -> str:
    """What to tell the plugin in place of NODE_FAIL, on which it would bar all the job's nodes
    from later jobs, and wait for ever for one that Slurm has not requeued."""
    with suppress(NoAnswer):
        state = state_of(job_id)
        return "FAILED" if state in (None, "NODE_FAIL") else str(state)
    return "PENDING"
