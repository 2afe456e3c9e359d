"""What we make up for when Snakemake's own Slurm plugin submits the jobs."""

import sys
import time
from pathlib import Path

from fugaku_llm.bundle import SCRIPTS
from fugaku_llm.cluster.scheduler import NoAnswer
from fugaku_llm.cluster.slurm import jobs_from_here
from fugaku_llm.errors import UserError
from fugaku_llm.progress import log

# From `slurm-jobname-prefix` in the profile.
_JOB_PREFIX = "fugaku-llm_"


def outwait_earlier_jobs(poll_seconds: float) -> None:
    """The plugin forgets a dead driver's jobs, and would submit their twins."""
    announced = False
    while True:
        try:
            if not (ids := jobs_from_here(_JOB_PREFIX)):
                return
        except NoAnswer as error:
            if not announced:
                raise UserError(f"Slurm gives no answer: {error}") from None
        if not announced:
            log.info("Waiting for an earlier driver's jobs. To end them: scancel %s", " ".join(ids))
        announced = True
        time.sleep(poll_seconds)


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
