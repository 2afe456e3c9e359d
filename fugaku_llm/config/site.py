"""The `site` section: what a cluster needs to know about its user. No hash covers any of it."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from fugaku_llm.config.base import Count, Positive, Section, Whole

WORD = r"[A-Za-z0-9_/][A-Za-z0-9._/-]*"


def _word(value: str) -> str:
    """A scheduler reads these from comment lines, which have no quoting."""
    if not re.fullmatch(WORD, value):
        raise ValueError(
            f"{value!r} cannot be passed to a scheduler. Use letters, digits, '.', '_', '/' "
            "and '-'."
        )
    return value


def _clock_time(value: Any) -> Any:
    if isinstance(value, str) and (time := re.fullmatch(r"(\d+):([0-5]\d)(?::([0-5]\d))?", value)):
        return int(time[1]) + int(time[2]) / 60 + int(time[3] or 0) / 3600
    return value


Word = Annotated[str, AfterValidator(_word)]


class SiteSettings(Section):
    group: Word | None = None
    """The project that is charged: `pjsub -g`, or the Slurm account."""
    volumes: tuple[Word, ...] = ()
    """The volumes that jobs read or write, such as `/vol0004`, for `PJM_LLIO_GFSCACHE`."""
    python: str | None = None
    """The compute nodes' interpreter, with fugaku-llm installed. PJM only."""
    environment: str | None = None
    """A tar archive of that installation, with `bin/python` at its top. Each job then unpacks it
    on its nodes' own disks, and `python` is not needed. PJM only."""
    prepost_python: str | None = None
    """The interpreter of a PJM site's Slurm partitions. By default the driver's own."""
    setup: tuple[str, ...] = ()
    """Shell lines that start every queued job, such as `module load` commands."""
    prepost_setup: tuple[str, ...] | None = None
    """Those for a PJM site's Slurm partitions, which have other processors and get no `setup`."""
    pjsub_options: tuple[str, ...] = ()
    """Words for pjsub's command line, such as `--no-check-directory`."""
    interface: Word | None = None
    """The network interface, such as `ib0`, for ranks that MPI does not start. By default the
    fastest that reaches rank 0."""
    machine: str | None = None
    """A queue table: a file, or the name of a profile. By default that of the profile in use."""
    cores: Count | None = None
    """Cores of a compute node, in place of the queue table's."""
    memory_gib: Positive | None = None
    """Usable memory of a compute node, in place of the queue table's."""
    gpus: Count | None = None
    """GPUs of a compute node, which limit its ranks under `train.device: cuda`."""
    quota_gib: Positive | None = None
    """The disk space that you may use, in place of the queue table's."""
    queue: Word | None = None
    """The resource group or partition for training. By default chosen by the number of nodes."""
    hours: Annotated[Positive, BeforeValidator(_clock_time)] | None = None
    """One training job's length, as 1.5, 1:30 or 24:00:00. By default its queue's longest."""
    retries: Whole = 3
    """How often in a row a job may be lost to a fault, without progress, and be sent again."""
    poll_seconds: Positive = 60.0
    """Time between two questions to PJM."""
    missing_minutes: Positive = 15.0
    """How long a job may be absent from PJM's lists before it counts as lost."""
    outage_hours: Positive = 72.0
    """How long PJM may give no answer before the driver stops. Its jobs are left running."""
