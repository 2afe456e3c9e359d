"""From a benchmark's name and stored data to lm-eval's tasks."""

import json
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

import datasets
import lm_eval.tasks
from lm_eval.api.group import Group
from lm_eval.api.task import ConfigurableTask
from lm_eval.config.group import AggMetricConfig
from lm_eval.tasks import TaskManager
from lm_eval.tasks._yaml_loader import load_yaml

from fugaku_llm.config.evaluate import READY_TASKS, TaskSettings
from fugaku_llm.corpus.stages.task_data import EXAMPLES
from fugaku_llm.errors import UserError
from fugaku_llm.evaluate.benchmarks.ready import READY
from fugaku_llm.evaluate.plan import Benchmark, takes_no_shots
from fugaku_llm.evaluate.records import Row
from fugaku_llm.network.hub import hub
from fugaku_llm.progress import log
from fugaku_llm.store import atomic_path, digest_of, read_json

Loaded = dict[str, Any]
"""lm-eval's `tasks` and `groups`, each by name."""

_SHOT_SEED = 1234  # lm-eval's default.
_manager = cache(TaskManager)


def _untrusted(task: TaskSettings, what: str) -> UserError:
    return UserError(
        f"evaluate.tasks: '{task.name}' runs {what}. To allow that, set `trust_code: true` on it."
    )


@contextmanager
def harness_for(task: TaskSettings) -> Iterator[None]:
    """Quieten lm-eval, and keep it from running code that it downloads."""
    logging.getLogger("lm_eval").setLevel(logging.ERROR)
    datasets.disable_progress_bars()
    # Or `datasets` would write into finished stages.
    datasets.disable_caching()
    with mock.patch("lm_eval.api.task.tqdm", lambda items, **unused: items):
        if task.ready or task.trust_code:
            yield
            return
        with mock.patch("evaluate.load", side_effect=PermissionError) as load_metric:
            try:
                yield
            finally:
                # lm-eval catches some of the errors that loading a metric raises.
                if load_metric.called:
                    raise _untrusted(task, "a metric's code from the Hub") from None


def _ready_task(
    settings: TaskSettings, label: str, splits: dict[str, list[Row]]
) -> ConfigurableTask:
    name = settings.name.lower()
    definition = Path(lm_eval.tasks.__file__).parent / READY[name].definition
    config = load_yaml(definition, resolve_func=True)
    data = {split: datasets.Dataset.from_list(rows) for split, rows in splits.items() if rows}
    # With no training file, the shots are other examples of the scored file.
    pool = "train" if "train" in data else "test"
    usual = config["num_fewshot"]
    shots = min(usual, len(data[pool]) - (pool == "test"))
    if shots < usual and settings.shots is None:
        log.warning(
            f"{settings.name} has examples for only {shots} of its usual {usual} shots, so its "
            "score does not compare with published ones. Give `shots_path`, or set `shots`."
        )
    config |= {
        "task": label,
        "custom_dataset": lambda **unused: data,
        "test_split": "test",
        "validation_split": None,
        "training_split": None,
        "fewshot_split": pool,
        "num_fewshot": shots,
    }
    if name == "jblimp":
        # No space opens a Japanese sentence, and the two of a pair often differ in length.
        by_character = {"metric": "acc_norm", "aggregation": "mean", "higher_is_better": True}
        config |= {"target_delimiter": "", "metric_list": [*config["metric_list"], by_character]}
    return ConfigurableTask(config=config)


def _open_ready(benchmark: Benchmark) -> Loaded:
    settings, name = benchmark.settings, benchmark.settings.name.lower()
    splits = read_json(benchmark.data.path / EXAMPLES)
    if name != "blimp":
        return {"tasks": {name: _ready_task(settings, name, splits)}, "groups": {}}
    paradigms = defaultdict(list)
    for pair in splits["test"]:
        paradigms[f"blimp_{pair['subtask']}"].append(pair)
    tasks = {
        label: _ready_task(settings, label, {"test": rows}) for label, rows in paradigms.items()
    }
    group = Group(name, aggregate_metric_list=[AggMetricConfig("acc", weight_by_size=False)])
    for task in tasks.values():
        group.add(task)
    return {"tasks": tasks, "groups": {name: group}}


def manager_for(task: TaskSettings) -> TaskManager:
    """Refuses a name that lm-eval does not know."""
    manager = _manager()
    if task.name not in manager.all_tasks:
        nearest = get_close_matches(task.name, [*READY_TASKS, *manager.all_tasks], n=1)
        hint = f"Did you mean '{nearest[0]}'?" if nearest else "`lm-eval ls tasks` lists them."
        raise UserError(f"evaluate.tasks: lm-eval has no task '{task.name}'. {hint}")
    return manager


def _open_named(task: TaskSettings, load_dataset: Callable[..., Any]) -> Loaded:
    with mock.patch("datasets.load_dataset", load_dataset):
        loaded = manager_for(task).load([task.name])
    for member in loaded["tasks"].values():
        if getattr(member, "MULTIMODAL", False):
            raise UserError(f"evaluate.tasks: '{task.name}' needs a model that sees or hears.")
        if getattr(member, "UNSAFE_CODE", False) and not task.trust_code:
            raise _untrusted(task, "the programs that the model writes")
    return dict(loaded)


def _stored_copy(benchmark: Benchmark, arguments: tuple, options: dict[str, Any]) -> Path:
    """Where the data set is kept that a task asks `load_dataset` for in this way."""
    call = json.dumps([arguments, options], sort_keys=True, default=str)
    return benchmark.data.path / digest_of(call)


def download_task(benchmark: Benchmark, folder: Path) -> dict[str, Any]:
    """Keep each data set that one of lm-eval's tasks loads. Returns the manifest's facts."""
    download, names, written = datasets.load_dataset, set(), set()

    def load_dataset(*arguments: Any, **options: Any) -> Any:
        names.add(str(options.get("path") or arguments[0]))
        # A copy from an earlier attempt may be the damaged one that this attempt is to mend.
        if (copy := _stored_copy(benchmark, arguments, options)) not in written:
            with atomic_path(copy) as draft:
                download(*arguments, **options | {"cache_dir": str(folder)}).save_to_disk(draft)
            written.add(copy)
        return datasets.load_from_disk(copy)

    hub()
    with harness_for(benchmark.settings):
        tasks = _open_named(benchmark.settings, load_dataset)["tasks"].values()
    zero_shot = any(task.config.num_fewshot == 0 for task in tasks)
    return {"origin": ", ".join(sorted(names)), "zero_shot": zero_shot}


def open_tasks(benchmark: Benchmark) -> Loaded:
    """The benchmark's tasks with their shots set, from the store alone."""

    def load_dataset(*arguments: Any, **options: Any) -> Any:
        if not (copy := _stored_copy(benchmark, arguments, options)).exists():
            raise UserError(
                f"'{benchmark.name}' was fetched with another version of lm-eval. "
                f"Delete {benchmark.data.path}, and run again to fetch it anew."
            )
        return datasets.load_from_disk(copy)

    settings = benchmark.settings
    loaded = _open_ready(benchmark) if settings.ready else _open_named(settings, load_dataset)
    for task in loaded["tasks"].values():
        shots = (task.config.num_fewshot or 0) if settings.shots is None else settings.shots
        if settings.shots:
            _check_shots(task, settings)
        task.set_config("num_fewshot", shots)
        task.set_fewshot_seed(_SHOT_SEED)
    return loaded


def _check_shots(task: Any, settings: TaskSettings) -> None:
    if not settings.ready and task.config.num_fewshot == 0:
        raise takes_no_shots(settings)
    pool = len(task.sampler.df) if hasattr(task, "sampler") else 0
    pool -= pool > 0 and task.fewshot_cfg.split == task.config.test_split
    if (settings.shots or 0) > pool:
        raise UserError(
            f"evaluate.tasks: '{settings.name}' has {pool} examples to take {settings.shots} "
            "shots from. Lower `shots`."
        )
