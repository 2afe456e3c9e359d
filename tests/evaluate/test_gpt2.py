"""The published GPT-2 as a reference, against a scorer that shares no code with ours."""

import os

import numpy as np
import pytest

from tests.evaluate.independent import Scorer
from tests.evaluate.jobs import plan_with, scores_with
from tests.tokenizer.support import gpt2_folder

pytest.importorskip("lm_eval")
pytestmark = pytest.mark.full

GPT2 = "openai-community/gpt2"
# Pairs of each BLiMP paradigm, then JCommonsenseQA questions with no shots and with three.
LIMITS = [int(limit) for limit in os.environ.get("FUGAKU_LLM_TEST_LIMITS", "4,3,2").split(",")]


def test_our_scores_are_the_independent_scorers(real_data, workdir, monkeypatch):
    from fugaku_llm.evaluate.benchmarks.model import HarnessModel

    gpt2_folder()
    blimp, questions = real_data / "eval/blimp", real_data / "eval/jcommonsenseqa"
    evaluate = {
        "tasks": [
            {"name": "blimp", "path": str(blimp), "limit": LIMITS[0]},
            {"name": "jcommonsenseqa", "path": str(questions), "shots": 0, "limit": LIMITS[1]},
            {"name": "jcommonsenseqa", "path": str(questions), "limit": LIMITS[2]},
        ],
        "references": [GPT2],
    }
    seen, original = [], HarnessModel.loglikelihood

    def watched(self, requests):
        found = original(self, requests)
        seen.extend(total for total, _ in found)
        return found

    monkeypatch.setattr(HarnessModel, "loglikelihood", watched)
    ours = scores_with(**evaluate).loc[GPT2].xs("accuracy", level="metric")

    scorer = Scorer(*(model.folder for model in plan_with(**evaluate).scores.references.values()))
    theirs = {f"blimp/{f.stem}": scorer.blimp(f, LIMITS[0]) for f in sorted(blimp.glob("*.jsonl"))}
    means, errors = np.array(list(theirs.values())).T
    theirs["blimp"] = means.mean(), np.linalg.norm(errors) / len(errors)
    files = questions / "valid-v1.3.json", questions / "train-v1.3.json"
    theirs["jcommonsenseqa"] = scorer.jcommonsenseqa(*files, 0, LIMITS[1])
    theirs["jcommonsenseqa#2"] = scorer.jcommonsenseqa(*files, 3, LIMITS[2])

    gaps = np.abs(np.subtract(seen[-len(scorer.log_probabilities) :], scorer.log_probabilities))
    print(ours, theirs, f"{len(gaps)} log-probabilities differ by at most {gaps.max()}", sep="\n")
    assert gaps.max() < 1e-3
    assert set(ours.index) == set(theirs)
    for task, expected in theirs.items():
        assert tuple(ours.loc[task, ["value", "stderr"]]) == pytest.approx(expected, abs=1e-12)
    assert ours.truncated.sum() == scorer.cut
    assert list(ours.baseline[["blimp", "jcommonsenseqa"]]) == [0.5, 0.2]
