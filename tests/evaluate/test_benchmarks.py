import random
from pathlib import Path

import pandas as pd
import pytest
from safetensors.torch import load_file, save_file

from fugaku_llm.errors import UserError
from fugaku_llm.evaluate.journal import Journal
from tests.evaluate.independent import Scorer
from tests.evaluate.jobs import plan_with, save_lines, save_model, scores_with, tokenizer
from tests.shards.tiny import WORDS

pytest.importorskip("lm_eval")
pytestmark = pytest.mark.usefixtures("workdir")


def words(draw, count, language="ja"):
    return ("" if language == "ja" else " ").join(draw.choices(WORDS[language], k=count))


def questions(path, count):
    draw = random.Random(path)
    rows = [
        {"question": words(draw, draw.randint(2, 120)), "label": draw.randrange(5)}
        | {f"choice{number}": word for number, word in enumerate(draw.sample(WORDS["ja"], 5))}
        for _ in range(count)
    ]
    return Path(save_lines(path, rows))


def pairs(paradigm, count):
    draw = random.Random(paradigm)
    rows = [
        {"sentence_good": words(draw, 5, "en"), "sentence_bad": words(draw, 5, "en")}
        for _ in range(count)
    ]
    return Path(save_lines(f"blimp/{paradigm}.jsonl", [row | {"UID": paradigm} for row in rows]))


def adapter_and_requests(context, kind, arguments):
    from lm_eval.api.instance import Instance
    from transformers import AutoTokenizer

    from fugaku_llm.evaluate.benchmarks.model import HarnessModel
    from fugaku_llm.evaluate.pretrained import load_model
    from fugaku_llm.evaluate.tuned_model import TunedModel

    folder = save_model(Path("model"), context)
    model = load_model(folder) if kind == "generate_until" else TunedModel(folder, 1)
    parts = model, AutoTokenizer.from_pretrained(folder)
    requests = [Instance(kind, {}, given, 0, ("task", 0, 1)) for given in arguments]
    return HarnessModel(*parts, Journal(Path("journal")), "test"), requests


def test_scores_errors_chance_and_cuts_are_the_independent_scorers():
    files = questions("jcqa/valid.json", 30), questions("jcqa/train.json", 9)
    paradigms = pairs("few", 6), pairs("many", 40)
    tasks = [
        {"name": "jcommonsenseqa", "path": "jcqa", "shots": 1, "limit": 20},
        {"name": "blimp", "path": "blimp"},
    ]
    ours = scores_with(context=440, tasks=tasks).loc["base"]
    plan = plan_with(tasks=tasks)
    scorer = Scorer(plan.export.path)
    expected = (*scorer.jcommonsenseqa(*files, 1, 20), 0.2, 20, scorer.cut)
    assert 0 < scorer.cut < 20
    assert tuple(ours.loc["jcommonsenseqa", "accuracy"]) == pytest.approx(expected)
    few, many = (scorer.blimp(file, None) for file in paradigms)
    assert tuple(ours.loc["blimp/few", "accuracy"]) == pytest.approx((*few, 0.5, 6, 0))
    assert ours.value["blimp", "accuracy"] == pytest.approx((few[0] + many[0]) / 2)

    short = pd.read_csv(plan.scores.table.path / "scores.csv")
    assert list(short.columns) == ["task", "metric", "value", "stderr", "baseline"]
    assert list(short.task) == ["heldout/a", "jcommonsenseqa", "blimp"]
    assert f"{scorer.cut} of 20 prompts were too long" in plan.scores.table.facts()["notes"][0]


def test_a_choice_that_merges_with_the_prompt_is_scored_from_before_the_merge():
    assert len(tokenizer().encode("猫は東京")) <= len(tokenizer().encode("猫は東"))
    ours, requests = adapter_and_requests(64, "loglikelihood", [("猫は東", "京"), ("猫は東", "山")])
    merged, apart = (total for total, _ in ours.loglikelihood(requests))
    scorer = Scorer("model")
    scorer.likeliest("猫は", ["東京", "東山"])
    assert [merged, apart] == pytest.approx(scorer.log_probabilities)


def test_a_diverged_model_does_not_win_every_pair():
    ours, requests = adapter_and_requests(64, "loglikelihood", [("the", " cat")])
    ours._model._head[5, 0] = float("nan")
    with pytest.raises(UserError, match="NaN"):
        ours.loglikelihood(requests)


def test_the_generated_tasks_mark_answers_as_lm_eval_does(monkeypatch):
    from fugaku_llm.evaluate.benchmarks.model import HarnessModel

    sums = [{"question": f"{n} + 1?", "answer": f"So:\n#### {n + 1}"} for n in range(4)]
    asked = [{"question": f"何{n}", "answers": [{"text": t}]} for n, t in enumerate("猫犬猫猫")]
    squad = {"data": [{"paragraphs": [{"context": "題 [SEP] 猫と犬", "qas": asked}]}]}
    tasks = [
        {"name": "gsm8k", "path": save_lines("sums.jsonl", sums)},
        {"name": "jsquad", "path": save_lines("squad.json", [squad])},
    ]
    replies, prompts = iter([" #### 1", "It is 2.", "#### 9", "", *["\n猫"] * 4]), []
    monkeypatch.setattr(
        HarnessModel,
        "generate_until",
        lambda self, asked: [prompts.append(each.args[0]) or next(replies) for each in asked],
    )
    scores = scores_with(tasks=tasks).loc["base"]
    assert dict(scores.value["gsm8k"]) == {"accuracy": 0.25, "accuracy/flexible-extract": 0.5}
    assert (scores.value["jsquad", "accuracy"], scores.baseline["jsquad", "accuracy"]) == (0.75, 0)
    # The shots come from the same file, and never hold the question's own answer.
    assert all(f"#### {n + 1}" not in p and p.count("####") == 3 for n, p in enumerate(prompts[:4]))


def test_a_stopped_job_repeats_nothing(monkeypatch):
    asked = [("the cat", {"until": ["。"], "max_gen_toks": 200})]
    ours, requests = adapter_and_requests(16, "generate_until", asked)
    answers = ours.generate_until(requests)
    again, _ = adapter_and_requests(16, "generate_until", asked)
    monkeypatch.setattr(again._model, "generate", None)
    assert answers[0] and again.generate_until(requests) == answers


def test_a_reference_is_scored_beside_ours_unless_it_lacks_weights():
    rows = [{"good_sentence": "猫が歩く", "bad_sentence": word * 3} for word in WORDS["ja"]]
    tasks = [{"name": "jblimp", "path": save_lines("pairs.jsonl", rows)}]
    evaluate = {"tasks": tasks, "references": [{"model": str(save_model("other")), "name": "twin"}]}
    scores = scores_with(**evaluate).xs("jblimp", level="task")
    assert scores.loc["twin"].equals(scores.loc["base"]) and len(scores) == 4
    weights = load_file("other/model.safetensors")
    del weights["transformer.ln_f.bias"]
    save_file(weights, "other/model.safetensors")
    with pytest.raises(UserError, match="lacks 1 weights"):
        scores_with(**evaluate)


def test_too_many_shots_are_refused():
    task = {"name": "jcommonsenseqa", "path": str(questions("valid.json", 3)), "shots": 3}
    with pytest.raises(UserError, match="2 examples to take 3 shots"):
        scores_with(tasks=[task])


@pytest.mark.full
def test_each_kind_of_request_gets_what_lm_evals_own_adapter_gives():
    from lm_eval.models.huggingface import HFLM

    draw = random.Random(0)
    texts = [words(draw, count, "en") for count in (1, 8, 25, 150)]
    endings = (" cat", " old dog sees")
    asked = {
        "loglikelihood": [(t + space, e) for t in texts for space in " \n" for e in endings]
        + [("", "a cat")],
        "loglikelihood_rolling": [(text,) for text in texts],
        "generate_until": [(t, {"until": ["a", "が"], "max_gen_toks": 20}) for t in texts],
    }
    for kind, arguments in asked.items():
        ours, requests = adapter_and_requests(64, kind, arguments)
        theirs = getattr(HFLM("model", device="cpu"), kind)(requests)
        for found, expected in zip(getattr(ours, kind)(requests), theirs, strict=True):
            assert found == expected or found == pytest.approx(expected, rel=1e-5)


def test_a_table_in_capitals_is_read_and_too_few_shots_are_announced(caplog):
    table = pd.read_json(questions("valid.json", 3), lines=True).rename(columns=str.upper)
    Path("valid.csv").write_text("Quiz\n" + table.to_csv(index=False))
    scores = scores_with(tasks=[{"name": "jcommonsenseqa", "path": "valid.csv"}])
    assert scores.examples["base", "jcommonsenseqa", "accuracy"] == 3
    assert "only 2 of its usual 3 shots" in caplog.text


def test_answers_generated_side_by_side_are_those_generated_alone(monkeypatch):
    draw = random.Random(0)
    options = {"until": ["。", "the"], "max_gen_toks": 12}
    asked = [(words(draw, draw.randint(1, 40), "en"), options) for _ in range(20)]
    ours, requests = adapter_and_requests(64, "generate_until", asked)
    sizes, generate = [], ours._generate
    monkeypatch.setattr(ours, "_generate", lambda rows: sizes.append(len(rows)) or generate(rows))
    together = ours.generate_until(requests)
    assert sizes == [16, 4] and len(set(together)) > 10
    assert together == [generate([ours._prompt(each, 0)])[0] for each in requests]
