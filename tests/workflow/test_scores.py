import pandas as pd
import pytest

from tests.evaluate.jobs import save_lines
from tests.workflow.project import Project, jobs_in

pytest.importorskip("lm_eval")


@pytest.mark.full
def test_a_run_scores_an_earlier_step_and_answers_mt_bench(tmp_path):
    project = Project.create(tmp_path)
    pair = {"sentence_good": "the cat sees a dog.", "sentence_bad": "cat the dog a sees."}
    question = {"question_id": 1, "category": "math", "turns": ["猫は", "犬は"]}
    evaluate = {
        "tasks": [{"name": "blimp", "path": save_lines(tmp_path / "pairs.jsonl", [pair] * 2)}],
        "checkpoints": [3],
        "mt_bench": {"questions": save_lines(tmp_path / "q.jsonl", [question]), "max_tokens": 8},
    }
    train = {"steps": 20, "save_every": 5, "keep_checkpoints": 1}
    project.configure(evaluate=evaluate, train=train, parallel={"data": 1})
    assert "are unscored" in project.snakemake("evaluate")

    folder = project.results / "evaluation"
    scores = pd.read_csv(folder / "all_scores.csv").set_index(["task", "metric", "model"]).value
    assert scores["heldout/en", "loss", "step-3"] > scores["heldout/en", "loss", "base"]
    assert set(scores.sort_index()["blimp", "accuracy"].index) == {"base", "step-3"}
    assert "blimp" in set(pd.read_csv(folder / "scores.csv").task)
    assert (folder / "mt_bench/answers.jsonl").exists() and (folder / "samples.json").exists()

    evaluate["references"] = ["results/small/model"]
    evaluate["mt_bench"]["judge"] = {"url": "http://127.0.0.1:1/v1", "model": "none"}
    project.configure(evaluate=evaluate, train=train, parallel={"data": 1})
    jobs = jobs_in(project.snakemake("evaluate", "-n"))
    assert jobs.keys() >= {"fetch_reference", "judge_mt_bench", "gather_scores"}
    assert jobs["run_benchmarks"] == 1 and not jobs.keys() & {"pretrain", "answer_mt_bench"}
