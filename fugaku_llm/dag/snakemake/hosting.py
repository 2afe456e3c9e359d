"""Joins the driver to Snakemake, whether our Snakefile is run, included or used as a module."""

from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

from fugaku_llm.dag.driver import FROZEN_PLAN, Driver, without_traceback
from fugaku_llm.dag.snakemake.internals import (
    add_handler,
    ignore_changes,
    is_module,
    is_moved,
    main_globals,
    profile_of,
)
from fugaku_llm.errors import UserError
from fugaku_llm.store import STORE

_LOADED = "_fugaku_llm_module"


def driver_of(workflow: Any) -> Driver:
    if is_module(workflow):
        with without_traceback():
            return _driver_of_module(workflow)
    # A project's own config comes before those on the command line.
    files = sorted(workflow.configfiles, key=lambda file: file in workflow.overwrite_configfiles)
    return _new_driver(workflow, workflow.config, files)


def _new_driver(workflow: Any, config: dict[str, Any], files: list[Path]) -> Driver:
    driver = Driver(
        config,
        files,
        main=workflow.is_main_process,
        dry_run=workflow.output_settings.dryrun,
        profile=profile_of(workflow),
    )
    add_handler(workflow, "onstart", partial(driver.start, workflow))
    add_handler(workflow, "onsuccess", driver.succeed)
    add_handler(workflow, "onerror", driver.fail)
    return driver


def _driver_of_module(workflow: Any) -> Driver:
    """Snakemake loads a module again for each `use rule`, and they all share one driver."""
    host, config = main_globals(workflow), workflow.config
    if is_moved(workflow, STORE / "plans"):
        raise UserError(
            "fugaku-llm's jobs write to store/, which a module's `prefix` or `replace_prefix` "
            "cannot move. Remove that line."
        )
    if _LOADED not in host:
        frozen = {key: value for key, value in host["config"].items() if key == FROZEN_PLAN}
        driver = _new_driver(workflow, config | frozen, [])
        if driver.scheduler == "pjm":
            _share_site(host["config"], config)
        # The host lacks our profile's `rerun-triggers`, and every command names the whole plan.
        ignore_changes(workflow, lambda rule: rule.module_globals.get("DRIVER") is driver)
        host[_LOADED] = deepcopy(config), driver
    first_config, driver = host[_LOADED]
    if config != first_config:
        raise UserError(
            "Two modules use fugaku-llm with different configs, and their rules would claim the "
            "same files. Keep one, and run Snakemake once for each config: they share store/."
        )
    return driver


def _share_site(host_config: dict[str, Any], config: dict[str, Any]) -> None:
    """The PJM executor reads the host's `site`, and the rules are placed by the module's."""
    if site := config.get("site"):
        host_config.setdefault("site", site)
    if (host_config.get("site") or None) != (site or None):
        raise UserError(
            "site: the workflow's section differs from that of the fugaku-llm module. "
            "Give it in the module's config alone."
        )
