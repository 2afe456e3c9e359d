"""One small run from text to report, and what a user does with it afterwards."""

import json
import math
import os
import re
import shutil
import signal
import time
from contextlib import suppress

import numpy as np
import pandas as pd
import psutil
import pytest
import sentencepiece
import torch

from tests.workflow.project import CONFIG, Project, jobs_in

pytestmark = pytest.mark.xdist_group("end-to-end")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("my 実験 $HOME's"))
    output = project.snakemake()
    assert "results/small/report.html" in output and "fugaku-llm generate" in output
    log = (project.results / "train/train.log").read_text()
    assert "Kernels: tuned" in log and "Collectives: tofu" in log
    (project.folder / "output.txt").write_text(output)
    return project


@pytest.fixture
def copy(finished, tmp_path):
    return Project(shutil.copytree(finished.folder, tmp_path / "moved", symlinks=True))


def test_every_result_is_there(finished):
    for pattern in (
        "corpus/ja/**/*.parquet",
        "tokenizer/tokenizer.model",
        "shards/en/**/*valid*.bin",
        "shards/en/**/*train*.idx",
        "train/checkpoints/step-*120",
        "model/config.json",
    ):
        assert [path for path in finished.results.glob(pattern) if path.exists()], pattern
    metrics = pd.read_json(finished.results / "train/metrics.jsonl", lines=True)
    assert metrics.step.tolist() == list(range(1, 121))
    assert (metrics.tokens == metrics.step * 8 * 32).all()
    assert (metrics[["loss", "grad_norm", "lr", "seconds"]] > 0).all().all()
    page = (finished.results / "report.html").read_text()
    assert "<svg" in page and "heldout/ja" in page and "猫は" in page
    assert "&lt;script&gt;" in page and "<script" not in page


def test_the_terminal_has_a_line_for_each_stage_and_little_else(finished):
    lines = (finished.folder / "output.txt").read_text().splitlines()
    stages = [found[1] for line in lines if (found := re.match(r"(\w+) +\d\d:\d\d  ", line))]
    wanted = ["corpus", "tokenizer", "shards", "train", "export", "evaluate", "report"]
    assert list(dict.fromkeys(stages)) == wanted and len(lines) <= 20, lines
    assert not any(re.search("jobid|Kernels|diverged", line) for line in lines)


def test_verbose_brings_the_details_back(copy):
    copy.configure(train={"steps": 2})
    output = copy.cli("run", "my.yaml", "--verbose", "train")
    assert "Finished jobid" in output and "Kernels: tuned" in output
    assert "Selected jobs" not in output


def test_a_loss_that_blows_up_is_called_diverged_everywhere(copy):
    copy.configure(train={"lr": 5, "steps": 30, "warmup_steps": 1}, parallel={"data": 1})
    lines = copy.cli("run", "my.yaml", "report").splitlines()
    assert lines[-1].startswith("Training diverged") and "lower train.lr" in lines[-1]
    assert sum("has stayed above its start" in line for line in lines) == 2
    assert not any(line.startswith("Done") for line in lines)
    assert copy.cli("status").startswith("small: diverged")
    accounts = [copy.results / name for name in ("report.html", "model/README.md")]
    assert all("Training diverged" in file.read_text() for file in accounts)

    # As release 0.2 left them.
    for file in accounts:
        manifest = file.resolve().with_name("manifest.json")
        facts = json.loads(manifest.read_text())
        manifest.write_text(json.dumps({k: v for k, v in facts.items() if k != "diverged"}))
    assert copy.jobs_run() == {"write_cards": 2, "write_report": 1, "all": 1}
    assert jobs_in(copy.snakemake("-n")) == {"all": 1}


def test_a_continued_run_names_its_parent_and_compares_before_its_export(copy):
    start = {"init_from": "results/small", "layers": None, "hidden": None, "heads": None}
    copy.configure(name="next", model=start, train={"steps": 2, "lr": 1e-4}, parallel={"data": 1})
    copy.snakemake("train")
    assert "--no-scoring" in copy.cli("compare", "small", "next", status=1)
    assert "train.lr" in copy.cli("compare", "small", "next", "--no-scoring")
    copy.snakemake("export")
    card = (copy.folder / "results/next/model/README.md").read_text()
    assert "the weights of the run small at step 120" in card


def test_the_scores_are_what_transformers_alone_computes(finished):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(finished.results / "model")
    tokenizer = AutoTokenizer.from_pretrained(finished.results / "model")
    pieces = sentencepiece.SentencePieceProcessor(
        str(finished.results / "tokenizer/tokenizer.model")
    )
    scores = pd.read_csv(finished.results / "evaluation/scores.csv")
    assert list(scores) == ["task", "metric", "value", "stderr", "baseline"]
    assert (scores.value < scores.baseline).all() and (scores.stderr > 0).all()

    def tokens_of(split):
        files = sorted(finished.results.glob(f"corpus/ja/*{split}*.parquet"))
        texts = pd.concat(map(pd.read_parquet, files)).text.tolist()
        assert tokenizer(texts).input_ids == pieces.encode(texts)
        ids = [i for document in pieces.encode(texts) for i in (*document, tokenizer.eos_token_id)]
        return torch.tensor(ids)

    heldout, nats = tokens_of("valid"), 0.0
    assert len(heldout) < CONFIG["evaluate"]["heldout_tokens"]
    for start in range(0, len(heldout) - 1, 32):
        window = heldout[start : start + 33]
        logits = model(window[None, :-1]).logits[0]
        nats += torch.nn.functional.cross_entropy(logits, window[1:], reduction="sum").item()
    counts = np.bincount(tokens_of("train"), minlength=model.config.vocab_size) + 1
    size = len(tokenizer.decode(heldout[1:], skip_special_tokens=True).encode())
    loss, bits = (scores[scores.task == "heldout/ja"].iloc[n] for n in (0, 1))
    assert loss.value == pytest.approx(nats / (len(heldout) - 1), rel=1e-5)
    assert loss.baseline == pytest.approx(-np.log(counts / counts.sum())[heldout[1:]].mean())
    assert bits.value == pytest.approx(nats / math.log(2) / size, rel=1e-5)


def test_a_second_run_and_a_new_layout_do_no_work(copy):
    assert copy.jobs_run() == {"all": 1}
    copy.configure(parallel={"tensor": 2, "data": 1}, train={"threads": 2, "save_every": 7})
    assert jobs_in(copy.snakemake("-n")) == {"all": 1}


def test_a_changed_stage_reruns_its_dependents_and_changing_back_nothing(copy):
    (copy.folder / "mine.py").write_text(
        "def keep(documents, least):\n    return (d for d in documents if len(d.text) >= least)\n"
    )
    before = copy.losses()
    english, japanese = CONFIG["sources"]
    stages = ["normalize", {"use": "mine.py:keep", "least": 80}, "dedup"]
    copy.configure(sources=[english, japanese | {"stages": stages}])
    assert "pretrain" in jobs_in(copy.snakemake("-n"))
    output = copy.snakemake("corpus")
    assert copy.last_jobs()["clean_part"] == 1 and "prepare_tokenizer" not in copy.last_jobs()
    assert "starts anew" in output and "init_from: store/train-" in output
    assert pd.read_parquet(copy.results / "corpus/ja").text.str.len().min() >= 80
    assert not (copy.results / "model").exists()

    copy.configure()
    assert copy.jobs_run() == {"all": 1}
    assert copy.losses() == before


def test_an_edited_file_is_never_trained_on_stale(copy):
    (copy.folder / "texts/ja/0.txt").write_text("別の文章です。", encoding="utf-8")
    assert {"clean_part", "shard_part", "pretrain"} <= set(jobs_in(copy.snakemake("-n")))


def test_deleted_shards_are_remade_without_training_again(copy):
    before = (copy.results / "train/metrics.jsonl").read_bytes()
    for folder in copy.folder.glob("store/shards-*"):
        shutil.rmtree(folder)
    copy.snakemake()
    assert all(path.exists() for path in copy.results.glob("shards/*/*"))
    assert (copy.results / "train/metrics.jsonl").read_bytes() == before


def test_status(finished):
    (run,) = json.loads(finished.cli("status", "--json"))["runs"]
    assert (run["state"], run["train"]["step"], run["train"]["seconds_left"]) == (
        "finished",
        120,
        0,
    )
    assert run["train"]["loss"] == finished.losses()[-1][1]
    assert "Did you mean 'small'" in finished.cli("status", "smal", status=1)


def test_generate_continues_as_transformers_does(finished):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(finished.results / "model")
    prompt = torch.tensor([[tokenizer.eos_token_id, *tokenizer.encode("the")]])
    model = AutoModelForCausalLM.from_pretrained(finished.results / "model")
    ids = model.generate(prompt, max_new_tokens=9, do_sample=False)[0]
    expected = tokenizer.decode(ids, skip_special_tokens=True)
    assert len(expected) > len("the")
    output = finished.cli("generate", "the", "--temperature", "0", "--max-tokens", "9")
    assert output == expected + "\n"


def wait_for(condition, driver):
    while not condition():
        assert driver.poll() is None, driver.communicate()[0]
        time.sleep(0.01)


def running(driver, script):
    with suppress(psutil.Error, OSError):
        jobs = psutil.Process(driver.pid).children(recursive=True)
        # A job opens its log just before it starts to work.
        working = (job for job in jobs if any(f.path.endswith(".log") for f in job.open_files()))
        return any(script in " ".join(job.cmdline()) for job in working)


def kill(driver, whole_group):
    (os.killpg if whole_group else os.kill)(driver.pid, signal.SIGKILL)
    # The pipe closes only when every job and rank has gone too.
    driver.communicate(timeout=120)


@pytest.mark.full
def test_kills_in_every_stage_change_nothing(finished, tmp_path):
    project = Project.create(tmp_path)
    scripts = ["clean_part", "find_duplicates", "split_part", "prepare_tokenizer", "shard_part"]
    scripts += ["pretrain", "export_model", "score_model", "write_report"]
    for number, script in enumerate(scripts):
        driver = project.start_snakemake()
        wait_for(lambda: running(driver, f"{script}.py"), driver)  # noqa: B023
        if script == "pretrain":
            wait_for(lambda: len(project.losses()) > 15, driver)
            kill(driver, whole_group=True)
            interrupt_and_race(project)
            driver = project.start_snakemake()
            step = len(project.losses())
            wait_for(lambda: len(project.losses()) > step, driver)  # noqa: B023
        kill(driver, whole_group=number % 2 == 0)
    project.snakemake()
    assert project.losses() == finished.losses()
    for result in ("model/model.safetensors", "evaluation/scores.csv"):
        assert (project.results / result).read_bytes() == (finished.results / result).read_bytes()


def interrupt_and_race(project):
    """While it trains: a second run is refused, `status` follows it, and Ctrl-C saves."""
    driver = project.start_snakemake()
    wait_for(lambda: len(project.losses()) > 35, driver)
    os.killpg(driver.pid, signal.SIGSTOP)
    try:
        assert "already going" in project.snakemake(status=1)
        (run,) = json.loads(project.cli("status", "--json"))["runs"]
        assert run["state"] == "running" and run["train"]["seconds_left"] > 0
    finally:
        os.killpg(driver.pid, signal.SIGINT)
        os.killpg(driver.pid, signal.SIGCONT)
    output = driver.communicate()[0]
    step = len(project.losses())
    assert f"stopped at step {step} of 120, and saved" in output and "Traceback" not in output
    assert (project.results / f"train/checkpoints/step-{step:08d}").exists()
