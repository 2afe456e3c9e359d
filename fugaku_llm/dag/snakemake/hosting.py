"""Joins the driver to Snakemake, whether our Snakefile is run, included or used as a module."""

import gc
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

from snakemake.io import apply_wildcards
from snakemake.logging import logger

from fugaku_llm.bundle import SCRIPTS
from fugaku_llm.cluster.places import check_places
from fugaku_llm.config.load import as_typed
from fugaku_llm.dag.driver import FROZEN_PLAN, Driver, without_traceback
from fugaku_llm.dag.snakemake import internals, slurm
from fugaku_llm.dag.snakemake.console import Console, is_news, wants_calm
from fugaku_llm.dag.snakemake.forking import fork_local_jobs
from fugaku_llm.errors import UserError
from fugaku_llm.progress import CALM_VARIABLE
from fugaku_llm.store import STORE

_LOADED = "_fugaku_llm_module"


def driver_of(workflow: Any) -> Driver:
    if internals.is_module(workflow):
        with without_traceback():
            return _driver_of_module(workflow)
    return _new_driver(workflow, workflow.config, internals.typed_config(workflow)[0])


def place_rules(workflow: Any, driver: Driver) -> None:
    """Give each rule what the profile's table says. Users' own rules keep what they have."""
    if not (placement := driver.placement):
        return
    with without_traceback():
        for name, rule in internals.loaded_rules(workflow).items():
            if (place := placement.places.get(name)) and place.place == "login":
                workflow.localrules(rule.name)
            elif place:
                output_of = partial(apply_wildcards, str(next(iter(rule.output), "")))
                resources, threads = placement.resources(
                    name, internals.threads_of(rule), output_of
                )
                internals.give_resources(workflow, rule, resources, threads)
    if workflow.output_settings.dryrun:
        placement.warn_of_missing_settings()


def _check_places(workflow: Any) -> None:
    if workflow.is_main_process and (profile := internals.profile_of(workflow)):
        with without_traceback():
            check_places(profile, (rule.name for rule in workflow.rules))


def _start(workflow: Any, driver: Driver, console: Console | None, ending: ExitStack) -> None:
    logger.addFilter(is_news)
    with without_traceback():
        if not workflow.local_exec:
            internals.freeze_config(workflow, **{FROZEN_PLAN: str(driver.plan_file)})
        if workflow.executor_plugin.name == "pjm" and not driver.placement:
            raise UserError(
                "The rules have no places. Use `--workflow-profile fugaku`, and if you also "
                "give --default-resources, keep `profile=fugaku` among them."
            )
        if workflow.executor_plugin.name == "slurm":
            if "--pjm-print" in sys.argv:
                raise UserError("--pjm-print is for PJM. Under Slurm, -n shows the requests.")
            slurm.show_job_errors()
            slurm.spare_failed_jobs_nodes()
    driver.start()
    internals.exit_without_timers(workflow)
    if console:
        console.open()
        ending.callback(console.close)
    if workflow.executor_plugin.name == "local" and not driver.placement:
        ending.callback(fork_local_jobs(workflow, driver).stop)


def _end(ending: ExitStack, last_words: Callable[[], None]) -> None:
    ending.close()
    last_words()
    gc.freeze()  # Collecting it all at exit takes half a second.


def _prelude(job: Any) -> str:
    """What one of our rules does before it starts its script."""
    command = (job.shellcmd or "") if job.is_shell else ""
    return command.rpartition("exec ")[0] if str(SCRIPTS) in command else ""


def _new_driver(workflow: Any, config: dict[str, Any], files: list[Path]) -> Driver:
    typed = as_typed(
        config, *internals.typed_config(workflow), nested=internals.is_module(workflow)
    )
    if "site" in config:
        config["site"] = typed["site"]  # The PJM executor reads it there.
    driver = Driver(
        typed,
        files,
        main=workflow.is_main_process,
        dry_run=workflow.output_settings.dryrun,
        profile=internals.profile_of(workflow),
        standalone=internals.is_standalone(workflow),
        clear_locks=internals.clear_dead_locks,
    )
    internals.trust_outputs(workflow, internals.is_ours)
    internals.judge_every_job(workflow)
    internals.once_jobs_are_chosen(workflow, driver.expect)
    internals.once_jobs_are_chosen(workflow, lambda _: _check_places(workflow))
    placement = driver.placement
    if placement and placement.machine.scheduler == "slurm" and workflow.output_settings.dryrun:
        internals.once_jobs_are_chosen(workflow, lambda _: slurm.print_requests(workflow, _prelude))
    console, ending = None, ExitStack()
    if not workflow.is_main_process:
        os.environ.pop(CALM_VARIABLE, None)  # A queued job has an output file of its own.
    elif wants_calm(workflow):
        console = Console(workflow, driver)
    internals.add_handler(workflow, "onstart", partial(_start, workflow, driver, console, ending))
    internals.add_handler(workflow, "onsuccess", partial(_end, ending, driver.succeed))
    internals.add_handler(workflow, "onerror", partial(_end, ending, driver.fail))
    return driver


def _driver_of_module(workflow: Any) -> Driver:
    """Snakemake loads a module again for each `use rule`, and they all share one driver."""
    host, config = internals.main_globals(workflow), workflow.config
    if internals.is_moved(workflow, STORE / "plans"):
        raise UserError(
            "fugaku-llm's jobs write to store/, which a module's `prefix` or `replace_prefix` "
            "cannot move. Remove that line."
        )
    if _LOADED not in host:
        frozen = {key: value for key, value in host["config"].items() if key == FROZEN_PLAN}
        driver = _new_driver(workflow, config | frozen, [])
        if driver.placement and driver.placement.machine.scheduler == "pjm":
            _share_site(host["config"], config)
        # The host lacks our profile's `rerun-triggers`, and every command names the whole plan.
        internals.ignore_changes(workflow, lambda rule: rule.module_globals.get("DRIVER") is driver)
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
