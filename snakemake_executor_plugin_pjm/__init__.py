"""A Snakemake executor for Fujitsu's PJM, as on Fugaku. `docs/clusters.md` lists its resources."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Optional

from snakemake_interface_executor_plugins.settings import CommonSettings, ExecutorSettingsBase

from snakemake_executor_plugin_pjm.executor import Executor


@dataclass
class ExecutorSettings(ExecutorSettingsBase):
    # Snakemake builds its options from these annotations, and cannot read `Path | None`.
    site: Optional[Path] = field(  # noqa: UP045
        default=None,
        metadata={"help": "A YAML file with a `site` section. By default the workflow's config."},
    )
    print: bool = field(
        default=False,
        metadata={"help": "Print every job script and stop. Nothing is run. Do not add -n."},
    )


common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    # It would run pip inside jobs.
    auto_deploy_default_storage_provider=False,
    # Snakemake quotes values as Python does, not as a shell does.
    pass_envvar_declarations_to_cmd=False,
)

__all__ = ["Executor", "ExecutorSettings", "common_settings"]
