"""The report of a run with every stage, of a very large run, and both in a browser."""

import re
import shutil
import subprocess
import sys
from contextlib import chdir
from html import unescape
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fugaku_llm.cli import main
from fugaku_llm.report import numbers
from fugaku_llm.report.charts import line_chart, thinned
from fugaku_llm.report.page import write_report
from fugaku_llm.report.settings import without_secrets
from fugaku_llm.report.training import Training
from tests.corpus.harness import english, japanese, source
from tests.report.browser import open_page
from tests.report.stored_runs import metrics_row, stored_run, write_rows

MARKUP = '</div></pre><script>document.title="ran"</script><img src="missing.png">{{ 7*7 }}'
SCORES = [
    ["base", "jcommonsenseqa", "accuracy", 0.231, 0.013, 0.2, 1119, 7],
    ["step-20", "jcommonsenseqa", "accuracy", 0.196, 0.012, 0.2, 1119, 7],
    ["instruct", "jcommonsenseqa", "accuracy", 0.262, 0.013, 0.2, 1119, 7],
    ["NA", "jcommonsenseqa", "accuracy", 0.555, 0.015, 0.2, 1119, 0],
    [MARKUP, "wikitext", "word_perplexity", 812.5, None, None, 62, 0],
    ["instruct", "mt_bench", "rating", 1.75, 0.25, 1, 3, None],
    ["instruct", "mt_bench/writing", "rating", 2.5, None, 1, 1, None],
]
COLUMNS = ["model", "task", "metric", "value", "stderr", "baseline", "examples", "truncated"]


def add_tuning(plan):
    rows = [metrics_row(step, ["dolly"]) for step in range(1, 41)]
    write_rows(plan.folder.metrics, [rows[0] | {"heldout_before/dolly": 6.789}, *rows[1:]])
    plan.train.finish(responses=[{"source": "dolly", "loss_before": 6.789, "loss_after": 5.432}])
    counts = {"records": 20, "train": 15, "heldout": 4, "cut": 2, "dropped": {"no response": 1}}
    plan.examples.finish(sources=[{"name": "dolly", **counts}])


def add_scores(plan):
    question = {"question_id": 1, "category": "writing", "turns": ["手紙を書いて", MARKUP]}
    answer = {"question_id": 1, "choices": [{"turns": ["拝啓", MARKUP]}]}
    verdicts = [{"question_id": 1, "turn": turn, "score": s} for turn, s in ((1, 2.5), (2, -1))]
    write_rows(plan.mt_bench.answers.path / "questions.jsonl", [question])
    write_rows(plan.mt_bench.answers.path / "answers.jsonl", [answer])
    write_rows(plan.mt_bench.verdicts.path / "judgments.jsonl", verdicts)
    plan.table.path.mkdir()
    subtasks = [["base", "blimp/passive_1", "accuracy", 0.611, 0.015, 0.5, 1000, 0]]
    for name, rows in (("all_scores.csv", SCORES), ("subtask_scores.csv", subtasks)):
        pd.DataFrame(rows, columns=COLUMNS).to_csv(plan.table.path / name, index=False)
    plan.table.finish(
        notes=["1 verdict could not be parsed."],
        benchmarks=[{"name": "jcommonsenseqa", "shots": 3}],
        mt_bench={"model": "instruct", "questions": 2, "judge": "judge-1", "rated": 3},
    )


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    with chdir(folder):
        dropped = [MARKUP, "メールは taro@example.com まで\x1b\u202e", japanese(0)]
        sources = [
            source("日本語", [*map(japanese, range(20)), *dropped], language="ja", licence=MARKUP),
            source("NA", [english(n) for n in range(20)], language="en"),
        ]
        write_rows(Path("dolly.jsonl"), [{"instruction": "問", "output": "答"}])
        judge = {"url": "http://localhost/v1", "model": "judge-1"}
        plan = stored_run(
            "実験-1",
            sources,
            stages=[{"use": "quality"}, "dedup"],
            instruct={"sources": [{"name": "dolly", "path": "dolly.jsonl"}]},
            evaluate={"prompts": ["猫は", MARKUP], "mt_bench": {"judge": judge}},
        )
        add_tuning(plan.instruct)
        add_scores(plan.scores)
        plan.train.folder.log.write_text("2026-01-02 03:04:05,678 INFO Software: torch 1.2.3.\n")
        write_report(plan)
        shutil.copy(plan.report.path / "report.html", folder)
        stored_run("other", [sources[0] | {"licence": "MIT"}])
        main(["compare", "実験-1", "other", "--no-scoring", "--html", "compare.html"])
    return folder, plan


def words_of(file):
    return " ".join(unescape(re.sub("<[^>]*>", " ", file.read_text())).split())


def test_the_page_says_what_the_run_recorded(project):
    folder, plan = project
    words = words_of(folder / "report.html")
    for expected in (
        "heldout/NA 4.321 ± 0.031",
        "jcommonsenseqa accuracy, 3-shot, 1,119 examples, chance 0.2",
        "base , 7 prompts cut 0.231 ± 0.013",
        "NA 0.555 ± 0.015",
        "jcommonsenseqa: accuracy",
        "blimp/passive_1 accuracy 0.611",
        "judge-1 rated 3 turns",
        "writing, turn 2, not rated",
        "1 verdict could not be parsed.",
        "dolly 20 15 4 6.789 5.432",
        "quality 2 21",
        "a copy of 日本語: 日本語.jsonl",
        "メールは <EMAIL> まで",
        "Computing 60 s 67%",
        "Software torch 1.2.3. Installed Python 3.",
        plan.train.artifact.path.name,
    ):
        assert expected in words
    assert "taro@" not in words and not re.search("[\x1b\u202e]", words)


@pytest.mark.parametrize("name", ["report.html", "compare.html"])
def test_in_a_browser_it_fetches_nothing_runs_nothing_and_fits(project, name):
    with open_page(project[0] / name) as (page, requests, messages):
        page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") == width
            curve = page.locator("polyline").first.bounding_box()
            assert curve["width"] > 250 and curve["height"] > 100
        assert MARKUP in page.inner_text("body") and page.title().startswith("実験-1")
        assert page.locator("script, img").count() == 0
        if name == "report.html":
            assert page.locator(".text:lang(ja)", has_text="猫は").count() == 1
        assert (requests, messages) == ([page.url], [])


def test_it_needs_no_torch():
    script = "import sys, fugaku_llm.report.page; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_run_that_went_badly_says_so_first(workdir):
    sources = [source("tiny", ["short text"] * 9 + ["other text"])]
    plan = stored_run("bad", sources, corpus={"heldout_share": 0}, train={"steps": 1})
    broken = {"loss": None, "grad_norm": None, "share_of_peak": None}
    write_rows(plan.train.folder.metrics, [metrics_row(1, []) | broken])
    (plan.evaluation.path / "scores.csv").write_text("task,metric,value,stderr,baseline\n")
    write_report(plan)
    words = words_of(plan.report.path / "report.html")
    assert not re.search(r"\b(nan|None)\b", words)
    for caution in ("memorised: tiny", "tiny (dedup, 80%)", "no score: tiny", "not finite: 1"):
        assert caution in words[: words.index("What was run")]


def test_a_key_that_is_longer_than_its_example_is_masked(workdir):
    key = "-----BEGIN RSA PRIVATE KEY-----\n" + "c2VjcmV0" * 99 + "\n-----END RSA PRIVATE KEY-----"
    texts = [*map(english, range(20)), f"The key:\n{key}"]
    plan = stored_run("keys", [source("en", texts)], stages=[{"use": "pii", "action": "drop"}])
    write_report(plan)
    words = words_of(plan.report.path / "report.html")
    assert "c2VjcmV0" not in words and "The key: <SECRET>" in words


@pytest.mark.full
def test_it_stays_small_for_100_000_steps_and_34_sources(workdir):
    def texts(seed):
        dropped = ["短い" * 9, "ア" * 300, japanese(0, 1) * 9, english(seed), japanese(seed)]
        return [
            *(japanese(seed + n) for n in range(8)),
            *(t + end for t in dropped for end in "あい"),
        ]

    sources = [source(f"source-{n}", texts(100 * n), language="ja") for n in range(34)]
    plan = stored_run("large", sources, stages=["quality", "near_dedup"], train={"steps": 100_000})
    write_report(plan)
    assert (plan.report.path / "report.html").stat().st_size < 600_000
    assert "mean and range of 34 sources" in words_of(plan.report.path / "report.html")


def test_time_in_the_queue_is_not_the_runs():
    rows = pd.DataFrame([metrics_row(step, []) for step in range(1, 10)]).set_index("step")
    rows.loc[6:, "time"] += 86_400
    spent = Training(rows, "INFO Resuming from step 5.").time_spent()
    assert list(spent.values()) == pytest.approx([13.5, 3.6, 0.9, 7 * 0.25])


def test_one_steps_spike_survives_thinning():
    losses = pd.Series(2.0, range(1, 100_001))
    losses[54_321] = 9
    points = thinned(losses)
    assert len(points) <= 300 and points.high.idxmax() == pytest.approx(54_321, abs=170)


@given(st.lists(st.none() | st.floats(0, width=32), min_size=1, max_size=9), st.booleans())
def test_any_curve_stays_inside_its_box(values, from_zero):
    points = thinned(pd.Series(values, range(1, len(values) + 1)))
    if chart := line_chart("", {"": points}, from_zero=from_zero):
        places = [float(number) for number in re.split("[ ,]", chart.curves[0].line)]
        places += [place for place, _ in chart.y.labels()]
        assert all(0 <= place <= 100 for place in places) and chart.y.ticks
    else:
        assert points.empty


def test_rounding_misleads_nobody():
    assert [numbers.percent(share) for share in (0, 1e-4, 0.9999, 1)] == [
        "0%",
        "<1%",
        ">99%",
        "100%",
    ]
    assert [numbers.compact(n, 3) for n in (999_999, 13.3e9, 3e-5)] == ["1M", "13.3B", "3e-5"]


def test_passwords_and_signatures_stay_at_home():
    given = {"url": ["https://me:pw@host/a.gz?sig=1"], "options": {"hf_token": "x", "tokens": 5}}
    shown = {"url": ["https://host/a.gz?…"], "options": {"hf_token": "…", "tokens": 5}}
    assert without_secrets(given) == shown
