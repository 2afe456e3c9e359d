"""A benchmark's likelihoods on our kernels, against lm-eval's own Transformers model."""

from argparse import ArgumentParser, Namespace
from contextlib import chdir
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from fugaku_llm.bench import compute, fairness
from fugaku_llm.bench.race import Clock, Job, Race
from fugaku_llm.bench.result import BenchResult
from fugaku_llm.errors import UserError, require
from fugaku_llm.progress import log

Question = tuple[tuple[str, str], tuple[str, int, int]]
"""A request's prompt and choice, and its task, example and repeats."""

_COLUMNS = (
    "ratio is the speed of `ours` over the row's; largest_gap and same_answers compare the row's "
    "log-probabilities with those of lm-eval in fp32"
)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M", help="a folder, or a name on the Hub")
    add("--task", default="jcommonsenseqa", help="this and the next three: as in evaluate.tasks")
    add("--path")
    add("--shots", type=int)
    add("--limit", type=compute.count, default=10, help="default: 10")
    add("--batch-sizes", nargs="+", type=compute.count, default=[1, 8, 32], help="lm-eval's")
    add("--threads", type=compute.count, default=1, help="default: 1")
    add(
        "--precision", choices=["auto", "fp32"], default="auto", help="auto also gives lm-eval bf16"
    )


def _questions(arguments: Namespace) -> list[Question]:
    from fugaku_llm.config.load import load_settings
    from fugaku_llm.dag.stages.scores import plan_benchmarks
    from fugaku_llm.evaluate.benchmarks.fetch import fetch_task
    from fugaku_llm.evaluate.benchmarks.tasks import harness_for, open_tasks

    task = {key: vars(arguments)[key] for key in ("path", "shots", "limit")}
    given = {"evaluate": {"tasks": [task | {"name": arguments.task}]}}
    (benchmark,) = plan_benchmarks(load_settings(overrides=given).evaluate.tasks)
    fetch_task(benchmark)
    with harness_for(benchmark.settings):
        tasks = open_tasks(benchmark)["tasks"].values()
        for each in tasks:
            each.build_all_requests(limit=arguments.limit)
    requests = [request for each in tasks for request in each.instances]
    if any(request.request_type != "loglikelihood" for request in requests):
        raise UserError(f"--task {arguments.task} does not compare choices. Try jcommonsenseqa.")
    return [(r.args, (r.task_name, r.doc_id, 1)) for r in requests]


def _make_job(name: str, clock: Clock, folder: Path, threads: int, asked: list[Question]) -> Job:
    who, precision, *batch = name.split("-")
    if who != "ours":
        fairness.favour_peers()
    import torch
    from lm_eval.api.instance import Instance
    from transformers import AutoTokenizer
    from transformers.utils import logging

    from fugaku_llm.evaluate.benchmarks.model import HarnessModel
    from fugaku_llm.evaluate.journal import Journal
    from fugaku_llm.evaluate.tuned_model import TunedModel

    torch.set_num_threads(threads)
    logging.disable_progress_bar()
    requests = [Instance("loglikelihood", {}, args, 0, about) for args, about in asked]
    if who == "ours":
        parts = TunedModel(folder, threads, precision), AutoTokenizer.from_pretrained(folder)

        def score(some: list[Any]) -> Any:
            with TemporaryDirectory() as place:
                return HarnessModel(*parts, Journal(Path(place, "log")), name).loglikelihood(some)
    else:
        from lm_eval.models.huggingface import HFLM

        dtype = {"fp32": "float32", "bf16": "bfloat16"}[precision]
        peer = HFLM(str(folder), device="cpu", dtype=dtype, batch_size=int(batch[0]))

        def score(some: list[Any]) -> Any:
            return peer.loglikelihood(some, disable_tqdm=True)

    score(requests[:1])
    return lambda: [total for total, _ in score(requests)]


def _answers(totals: list[float], asked: list[Question]) -> np.ndarray:
    examples = groupby(zip(totals, asked, strict=True), lambda pair: pair[1][1])
    return np.array([np.argmax([total for total, _ in choices]) for _, choices in examples])


def run(arguments: Namespace) -> BenchResult:
    import torch

    from fugaku_llm.model.huggingface_files import download
    from fugaku_llm.train.machine import time_over_fp32

    require("lm_eval", "tasks", "This benchmark")
    library, description = compute.our_library(arguments)
    ours = ["ours-auto"] * (library.number_format != "fp32") + ["ours-fp32"]
    gains = arguments.precision == "auto" and time_over_fp32(torch.bfloat16) < 1
    sizes = dict.fromkeys(arguments.batch_sizes)
    peers = [f"lm_eval-{kind}-{size}" for kind in ("fp32", "bf16")[: 1 + gains] for size in sizes]
    arguments.path = arguments.path and str(Path(arguments.path).expanduser().absolute())
    with TemporaryDirectory() as place:
        with chdir(place):  # The task's data goes to a store there.
            asked = _questions(arguments)
        if not (folder := Path(arguments.model)).is_dir():
            download(arguments.model, folder := Path(place, "model"))
        with Race(dict.fromkeys([*ours, *peers], 0.1), arguments.threads) as race:
            log.info("Loading the contestants")
            race.prepare(_make_job, folder, arguments.threads, asked)
            log.info("Timing %d choices", len(asked))
            results = {who: calls[0] for who, calls in race.run(1).items()}
    right = results[peers[0]][1]
    table = pd.DataFrame(
        {
            "contestant": who,
            "seconds": seconds,
            "ratio": seconds / results[ours[0]][0],
            "largest_gap": np.abs(np.subtract(totals, right)).max(),
            "same_answers": (_answers(totals, asked) == _answers(right, asked)).mean(),
        }
        for who, (seconds, totals) in results.items()
    )
    times = table.set_index("contestant").seconds
    facts = compute.machine_facts(arguments.threads, description, library.measure_peak()) | {
        "choices": len(asked),
        "columns": _COLUMNS,
        "speedup_in_fp32": round(times[peers[: len(sizes)]].min() / times["ours-fp32"], 3),
    }
    return BenchResult(table, times[peers].min() / times[ours[0]], facts=facts)
