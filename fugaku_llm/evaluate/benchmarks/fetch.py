"""The job that puts a benchmark's data in the store, so that scoring needs no network."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fugaku_llm.corpus.stages.task_data import EXAMPLES
from fugaku_llm.errors import UserError
from fugaku_llm.evaluate.benchmarks.ready import READY, examples_of, read_examples
from fugaku_llm.evaluate.plan import Benchmark
from fugaku_llm.evaluate.records import Row
from fugaku_llm.network.hub import hub
from fugaku_llm.store import write_json
from fugaku_llm.store.atomic import remove


def _from_hub(name: str, cache: Path) -> tuple[list[Row], list[Row], str]:
    """The examples to score, those for shots, and where they came from."""
    import datasets

    datasets.disable_progress_bars()
    ready = READY[name]
    commit = hub().dataset_info(ready.dataset, timeout=60).sha
    subsets: list[Any] = [ready.subset]
    if ready.subset == "*":
        subsets = datasets.get_dataset_config_names(ready.dataset, revision=commit)
    examples, shots = [], []
    for subset in subsets:
        splits = datasets.load_dataset(ready.dataset, subset, revision=commit, cache_dir=str(cache))
        examples += examples_of(name, splits[ready.split], ready.dataset)
        shots += examples_of(name, splits["train"], ready.dataset) if ready.has_shots else []
    return examples, shots, f"{ready.dataset}@{commit}"


def _fetch(benchmark: Benchmark, cache: Path) -> dict[str, Any]:
    if not benchmark.settings.ready:
        from fugaku_llm.evaluate.benchmarks.tasks import download_task

        return download_task(benchmark, cache)
    name = benchmark.settings.name.lower()
    if benchmark.files:
        examples, shots = (read_examples(name, f) for f in (benchmark.files, benchmark.shot_files))
        origin = ", ".join(file.name for file in benchmark.files)
    else:
        examples, shots, origin = _from_hub(name, cache)
    write_json(benchmark.data.path / EXAMPLES, {"test": examples, "train": shots})
    return {"origin": origin}


def _check_shots(benchmarks: Iterable[Benchmark]) -> None:
    """Now, and not after training. Loading lm-eval takes seconds, so only where shots are set."""
    for benchmark in (each for each in benchmarks if each.settings.shots):
        from fugaku_llm.evaluate.benchmarks.tasks import harness_for, open_tasks

        with harness_for(benchmark.settings):
            open_tasks(benchmark)


def fetch_task(benchmark: Benchmark, *same_data: Benchmark) -> None:
    # Beside the result: home folders on clusters are small.
    cache = benchmark.data.path / ".cache"
    try:
        facts = _fetch(benchmark, cache)
    except UserError:
        raise
    except Exception as error:  # A wrong name or a lost network raises one of many kinds.
        if benchmark.files:
            raise
        local = " Or give the task a `path`." if benchmark.settings.ready else ""
        raise UserError(
            f"evaluate.tasks: cannot fetch '{benchmark.settings.name}'. {type(error).__name__}: "
            f"{str(error)[:1000]}\nCheck the network, and `hf auth login` if it is gated.{local}"
        ) from None
    remove(cache)
    _check_shots([benchmark, *same_data])
    benchmark.data.finish(**facts)
