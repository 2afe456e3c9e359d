"""Everything for which we reach into Snakemake's `workflow`, past its documented interface."""

import logging
import re
import shlex
import shutil
import threading
from collections.abc import Callable, Mapping
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any

import yaml
from snakemake.logging import logger
from snakemake.resources import Resources
from snakemake.shell import shell
from snakemake.utils import format as format_command

from fugaku_llm.bundle import RULES, SCRIPTS, SNAKEFILE
from fugaku_llm.progress import log
from fugaku_llm.store import atomic_path, digest_of
from fugaku_llm.store.locks import FileLock

_FOLDER = Path(".snakemake")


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


def typed_config(workflow: Any) -> tuple[list[Path], list[str]]:
    """The config files and the `--config` words, in the order in which they apply."""
    files = sorted(workflow.configfiles, key=lambda file: file in workflow.overwrite_configfiles)
    return list(map(Path, files)), list(workflow.config_settings.config_args or ())


def freeze_config(workflow: Any, **additions: str) -> None:
    """Give jobs a copy of the config as it is now, in place of the user's files."""
    text = yaml.dump({**workflow.config, **additions}, Dumper=_Dumper, sort_keys=False)
    path = _FOLDER / "configs" / f"{digest_of(text)}.yaml"
    with atomic_path(path) as draft:
        draft.write_text(text)
    workflow.config_settings.configfiles = [path]
    workflow.config_settings.config_args = []


def clear_dead_locks() -> bool:
    """Snakemake's locks survive `kill -9`. Drop them if no other Snakemake works in this folder."""
    alive = FileLock(_FOLDER / "alive")
    if alone := alive.acquire():
        shutil.rmtree(_FOLDER / "locks", ignore_errors=True)
    elif alive.obstacle:
        log.warning("Another Snakemake seems to work in this folder. %s", alive.obstacle)
    alive.acquire(shared=True, wait=True)
    return alone


def _beside(users: set[str], ours: dict[str, Any]) -> dict[str, Any]:
    """Under Slurm, a geometry or GPUs that the user gives replace ours whole."""
    if "gpu" in users:
        ours.pop("gres", None)
    # In a sweep, ours are functions, and differ from run to run.
    fixed = "mpi" in ours and isinstance(ours["nodes"], int)
    if fixed and users & {"nodes", "tasks", "tasks_per_node"}:
        nodes, per_node = ours.pop("nodes"), ours.pop("tasks_per_node", None)
        if "tasks_per_node" in users:
            ours.pop("tasks", None)
        elif per_node:
            ours["tasks"] = nodes * per_node
    return ours


def give_resources(workflow: Any, rule: Any, resources: Mapping[str, Any], threads: Any) -> None:
    """`use rule ... with: resources`, `--set-resources` and `--set-threads` all still win."""
    settings = workflow.resource_settings
    written = rule.ruleinfo.resources[1] if rule.ruleinfo.resources else {}
    layers = written, settings.overwrite_resources.get(rule.name, {})
    users = {key for layer in layers for key in layer}
    for layer in (_beside(users, dict(resources)), *layers):
        rule.resources.update(Resources.from_mapping(layer))
    if rule.name not in settings.overwrite_threads:
        rule.resources.update(Resources.from_mapping({"_cores": threads}))


def threads_of(rule: Any) -> int:
    threads = rule.resources["_cores"]
    return 1 if threads.is_evaluable() else int(threads.value)


def is_module(workflow: Any) -> bool:
    """Whether the Snakefile that is being loaded is another's `module`."""
    return len(workflow.modifier_stack) > 1


def is_standalone(workflow: Any) -> bool:
    """Whether our Snakefile is the one that the user runs, and no other includes it."""
    return Path(workflow.main_snakefile).resolve() == SNAKEFILE.resolve()


def main_globals(workflow: Any) -> dict[str, Any]:
    """Those of the outermost Snakefile. A module has its own, and new ones for each `use rule`."""
    found: dict[str, Any] = workflow.modifier_stack[0].globals
    return found


def is_moved(workflow: Any, path: Path) -> bool:
    """Whether a module's `prefix` or `replace_prefix` would have Snakemake look elsewhere."""
    return bool(workflow.modifier.path_modifier.replace_prefix(str(path)) != str(path))


def loaded_rules(workflow: Any) -> dict[str, Any]:
    """The rules taken from the Snakefile that is being loaded, by the names that it gave them."""
    rules = {name: proxy.rule for name, proxy in workflow.modifier.rule_proxies._rules.items()}
    return {name: rule for name, rule in rules.items() if workflow._rules.get(rule.name) is rule}


def _follow(owner: Any, method: str, action: Callable[[], None]) -> None:
    original = getattr(owner, method)

    def followed(*arguments: Any, **options: Any) -> None:
        original(*arguments, **options)
        action()

    setattr(owner, method, followed)


def add_handler(workflow: Any, event: str, action: Callable[[], None]) -> None:
    """Run `action` before the user's `onstart`, `onsuccess` or `onerror`.

    Snakemake keeps one handler for each: the last that it reads, and never a module's.
    """

    def chain() -> None:
        users = getattr(workflow, f"_{event}")

        def handle(log: Any) -> None:
            action()
            users(log)

        setattr(workflow, f"_{event}", handle)

    _follow(workflow, "check", chain)


def trust_outputs(workflow: Any, wanted: Callable[[Any], bool]) -> None:
    """An output of a `wanted` rule is whole once it exists, whatever Snakemake last noted."""

    def trust() -> None:
        ask = workflow.persistence.incomplete

        async def incomplete(job: Any) -> list[Any]:
            return [] if wanted(job.rule) else list(await ask(job))

        workflow.persistence.incomplete = incomplete

    _follow(workflow, "_prepare_dag", trust)


def judge_every_job(workflow: Any) -> None:
    """Snakemake does not ask whether a job must run if one before it must, and then leaves it out
    if its inputs are `ancient` and exist. A forced job would so hide the target itself."""

    def unmask() -> None:
        dag, update = workflow.dag, workflow.dag.update_needrun

        async def update_needrun(*arguments: Any, **options: Any) -> None:
            dag.bfs = lambda direction, job: [job]
            try:
                await update(*arguments, **options)
            finally:
                del dag.bfs

        dag.update_needrun = update_needrun

    _follow(workflow, "_prepare_dag", unmask)


def once_jobs_are_chosen(workflow: Any, action: Callable[[set[Path]], None]) -> None:
    """Call `action` with the outputs of the jobs that will run, in a dry run too."""

    def tell() -> None:
        # There is none for such as --dag and --unlock.
        if workflow.executor_plugin:
            action({Path(file) for job in workflow.dag.needrun_jobs() for file in job.output})

    _follow(workflow, "_build_dag", tell)


def ignore_changes(workflow: Any, wanted: Callable[[Any], bool]) -> None:
    """A changed command or set of inputs reruns no job of a `wanted` rule."""

    def spare(question: str) -> None:
        ask = getattr(workflow.persistence, question)
        setattr(
            workflow.persistence,
            question,
            lambda job, file: not wanted(job.rule) and ask(job, file=file),
        )

    for question in ("_code_changed", "_input_changed"):
        _follow(workflow, "_prepare_dag", partial(spare, question))


def is_ours(rule: Any) -> bool:
    return Path(rule.snakefile).parent == RULES


def script_of(rule: Any) -> str | None:
    """The name that we gave a rule which runs one of our scripts, whatever a module calls it."""
    found = re.search(rf"/{SCRIPTS.name}/(\w+)\.py", rule.shellcmd or "")
    return found[1] if found and is_ours(rule) else None


def filter_terminal(wanted: Callable[[logging.LogRecord], bool]) -> None:
    """Snakemake's log file and any logger plugin still get every record."""
    for handler in logger.handlers:
        if handler.name == "DefaultStreamHandler":
            handler.addFilter(wanted)


def after_each_job(workflow: Any, action: Callable[[Any], None]) -> None:
    """Call `action` with each job that has finished, once a checkpoint has added its jobs."""
    finish = workflow.dag.finish

    async def followed(job: Any, **options: Any) -> Any:
        result = await finish(job, **options)
        for each in job if job.is_group() else [job]:
            action(each)
        return result

    workflow.dag.finish = followed


def run_without_shell(rule: Any, run: Callable[[list[str], int, str | None], bool]) -> None:
    """Offer `run` the words after the interpreter, the threads and the temporary folder.

    A job keeps its shell if `run` declines, or if the user has put anything around its command.
    """
    usual = rule.run_func
    wrappers = ("conda_env", "container_img", "env_modules", "bench_record", "shadow_dir")

    def offered(*arguments: Any) -> None:
        job = signature(usual).bind(*arguments).arguments
        if not (shell._process_prefix or shell._process_suffix or any(map(job.get, wrappers))):
            fields = {key: job[key] for key in ("output", "log", "wildcards", "threads")}
            _, _, *words = shlex.split(format_command(rule.shellcmd, **fields))
            if run(words, job["threads"], job["resources"].get("tmpdir")):
                return
        usual(*arguments)

    rule.run_func = offered


def exit_without_timers(workflow: Any) -> None:
    """After each round of jobs the scheduler sets a timer, for which the process's end waits."""
    scheduler = workflow.scheduler

    def look_again(delay: float) -> None:
        timer = threading.Timer(delay, scheduler._open_jobs.release)
        timer.daemon = True
        timer.start()

    scheduler._schedule_reevalutation = look_again
