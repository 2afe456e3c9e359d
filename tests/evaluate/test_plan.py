import json
from pathlib import Path

import pytest

from fugaku_llm import errors
from fugaku_llm.errors import UserError
from fugaku_llm.evaluate.benchmarks.ready import read_examples
from fugaku_llm.evaluate.references import fetch_reference
from tests.evaluate.jobs import plan_with, save_lines, save_model

pytestmark = pytest.mark.usefixtures("workdir")

PAIR = {"sentence_good": "a cat", "sentence_bad": "cat a"}
JUDGE = {"url": "http://127.0.0.1:1/v1", "model": "m"}


@pytest.fixture(autouse=True)
def _with_the_extra(monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda module: True)


def test_a_task_that_only_fed_decontamination_still_does_just_that():
    save_lines("own.jsonl", [{"text": "anything"}])
    tasks = [{"name": name, "path": "own.jsonl"} for name in ("my-set", "hellaswag")]
    assert plan_with(tasks=tasks).scores is None
    assert plan_with(tasks=[{"name": "blimp", "path": "own.jsonl", "score": False}]).scores is None


def test_without_lm_eval_a_released_config_warns_and_a_new_one_stops(monkeypatch, caplog):
    monkeypatch.setattr(errors, "find_spec", lambda module: None)
    task = {"name": "blimp", "path": save_lines("pairs.jsonl", [PAIR])}
    assert plan_with(tasks=[task]).scores is None
    assert '".[tasks]"' in caplog.text
    with pytest.raises(UserError, match="extra 'tasks'"):
        plan_with(tasks=[task | {"limit": 5}])


def test_a_change_repeats_only_the_scores_that_it_touches():
    def results(*tasks, **more):
        plan = plan_with(tasks=list(tasks), **more)
        assert plan.evaluation == plan_with().evaluation
        return set(plan.scores.results)

    task = {"name": "blimp", "path": save_lines("pairs.jsonl", [PAIR])}
    before = results(task)
    assert before < results(task, "gsm8k", checkpoints=[10], references=["a/b"])
    assert before == results(task | {"path": save_lines("moved.jsonl", [PAIR])})
    assert not before & results(task | {"limit": 1})
    save_lines("pairs.jsonl", [PAIR, PAIR])
    assert not before & results(task)


def test_pacing_the_judge_keeps_its_verdicts_and_changing_it_keeps_the_answers():
    def planned(**changes):
        return plan_with(mt_bench={"judge": JUDGE | changes}).scores.mt_bench

    assert planned(concurrency=1, retries=1, key_variable="KEY").verdicts == planned().verdicts
    assert planned(model="other").verdicts != planned().verdicts
    assert planned(model="other").answers == plan_with(mt_bench=True).scores.mt_bench.answers
    assert plan_with(mt_bench=False).scores is None


def test_a_step_whose_checkpoint_is_gone_is_refused_before_any_work():
    plan_with().train.folder.checkpoint(200).mkdir(parents=True)
    assert len(plan_with(checkpoints=[200, 250]).scores.checkpoints) == 2
    with pytest.raises(UserError, match=r"passed step 100 .* Choose from: 200"):
        plan_with(checkpoints=[100])


@pytest.mark.parametrize(
    ("evaluate", "message"),
    [
        ({"tasks": [{"name": "gsm8k", "path": "absent.jsonl"}]}, "absent.jsonl matches no file"),
        ({"tasks": [{"name": "blimp", "shots": 2}]}, "bare sentences"),
        ({"tasks": [{"name": "piqa", "path": "a.txt", "limit": 5}]}, "score: true"),
        ({"checkpoints": [301]}, "ends at step 300"),
        ({"references": ["a/b"]}, "no benchmark"),
        ({"tasks": ["blimp"], "references": [{"model": "a/b", "name": "base"}]}, "taken"),
        ({"tasks": ["blimp"], "references": ["./absent"]}, "neither a folder"),
        ({"mt_bench": {"questions": "absent.jsonl"}}, "questions: there is no file"),
        ({"mt_bench": {"judge": JUDGE | {"key_variable": "sk-secret"}}}, "not the key"),
        ({"mt_bench": {"judge": JUDGE | {"url": "http://a:secret@127.0.0.1"}}}, "no password"),
    ],
)
def test_mistakes_stop_the_planning(evaluate, message):
    with pytest.raises(UserError, match=message) as raised:
        plan_with(**evaluate)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("name", "folder", "sizes"),
    [
        ("jcommonsenseqa", "eval/jcommonsenseqa", [1119, 8939]),
        ("blimp", "eval/blimp", [5000, 0]),
        ("jsquad", "ja/jsquad", [4442, 0]),
        ("gsm8k", "math/gsm8k", [1319, 7473]),
    ],
)
def test_a_published_folder_gives_the_scored_split_and_the_shots(real_data, name, folder, sizes):
    plan = plan_with(tasks=[{"name": name, "path": str(real_data / folder)}])
    (task,) = plan.scores.benchmarks.values()
    assert [len(read_examples(name, files)) for files in (task.files, task.shot_files)] == sizes


def test_a_spreadsheet_gives_the_same_example_and_a_wrong_label_is_named():
    header = "question;choice0;choice1;choice2;choice3;choice4;label\r\n"
    Path("q.csv").write_text(
        f"{header}明治元年は？;1868;1912;昭和;平成;令和;0\r\n", encoding="cp932"
    )
    (example,) = read_examples("jcommonsenseqa", [Path("q.csv")])
    assert list(example.values()) == ["明治元年は？", "1868", "1912", "昭和", "平成", "令和", 0]
    save_lines("q.json", [example, example | {"label": 5}])
    with pytest.raises(UserError, match=r"q\.json, record 2 has the label 5"):
        read_examples("jcommonsenseqa", [Path("q.json")])


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}, "trust_code: true"),
        ({"architectures": ["GPT2ForSequenceClassification"]}, "not a causal language model"),
    ],
)
def test_a_reference_that_cannot_be_scored_is_refused_when_fetched(config, message):
    path = save_model(Path("other")) / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | config))
    Path("other/own.py").write_text("open('ran', 'w')")
    (model,) = plan_with(tasks=["blimp"], references=["other"]).scores.references.values()
    with pytest.raises(UserError, match=message):
        fetch_reference(model)
    assert not Path("ran").exists()
