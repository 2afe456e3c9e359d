"""Everything for which we reach into Snakemake's `workflow`, past its documented interface."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from snakemake.resources import Resources

from fugaku_llm.store import atomic_path, digest_of


class _Dumper(yaml.SafeDumper):
    """A config may hold any object. What YAML has no form for is written as text."""


_Dumper.add_multi_representer(dict, _Dumper.represent_dict)
_Dumper.add_multi_representer(object, lambda dumper, value: dumper.represent_str(str(value)))


def profile_of(workflow: Any) -> str | None:
    """Snakemake does not tell which profile it runs with, so ours say it in a default resource."""
    defaults = Resources.from_mapping(workflow.resource_settings.default_resources or {})
    if "profile" not in defaults:
        return None
    return str(defaults["profile"].raw or defaults["profile"].value).strip("'\"")


def freeze_config(workflow: Any, **additions: str) -> None:
    """Give jobs a copy of the config as it is now, in place of the user's files."""
    text = yaml.dump({**workflow.config, **additions}, Dumper=_Dumper, sort_keys=False)
    path = Path(".snakemake/configs") / f"{digest_of(text)}.yaml"
    with atomic_path(path) as draft:
        draft.write_text(text)
    workflow.config_settings.configfiles = [path]
    workflow.config_settings.config_args = []


def give_resources(workflow: Any, rule: Any, resources: Mapping[str, Any], threads: int) -> None:
    """As `--set-resources` and `--set-threads` would, which both still win."""
    settings = workflow.resource_settings
    rule.resources.update(Resources.from_mapping(resources))
    rule.resources.update(Resources.from_mapping(settings.overwrite_resources.get(rule.name, {})))
    if rule.name not in settings.overwrite_threads:
        rule.resources["_cores"] = threads


def threads_of(rule: Any) -> int:
    threads = rule.resources["_cores"]
    return 1 if threads.is_evaluable() else int(threads.value)
