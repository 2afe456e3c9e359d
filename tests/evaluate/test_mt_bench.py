import hashlib
import json
import threading
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

from fugaku_llm.errors import UserError
from fugaku_llm.evaluate.mt_bench import answers, endpoint, fetch
from fugaku_llm.evaluate.mt_bench.files import TEMPERATURES
from fugaku_llm.evaluate.mt_bench.judge import judge_answers
from fugaku_llm.evaluate.mt_bench.prompts import rating_in
from fugaku_llm.network import back_off
from fugaku_llm.tokenizer.fugaku_format import CHAT_TEMPLATE
from fugaku_llm.tokenizer.roles import TEMPLATE_FILE
from tests.corpus.sources.server import serving
from tests.evaluate.jobs import gathered, plan_with, save_lines, save_model
from tests.instruct.llama import llama_server

KEY = "sk-test-0123456789"
QUESTIONS = [
    {"question_id": number, "category": category, "turns": [f"猫{number}{{x}}", f"犬{number}"]}
    for number, category in enumerate(["math", "math", "writing"], 1)
]


@pytest.fixture(autouse=True)
def _quick_and_local(workdir, monkeypatch):
    monkeypatch.setattr(back_off, "FIRST_WAIT_SECONDS", 0.001)
    monkeypatch.setenv("JUDGE_KEY", f"{KEY}\n")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "127.0.0.1")


def completion(text, reason="stop"):
    choice = {"message": {"content": text}, "finish_reason": reason}
    return 200, {}, json.dumps({"choices": [choice]}).encode()


def prompt_of(request):
    return json.loads(request.body)["messages"][-1]["content"]


def lines_of(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def answered(address=None, judge=None, **settings):
    settings = {"questions": save_lines("q.jsonl", QUESTIONS), "max_tokens": 3} | settings
    if address:
        usual = {"url": f"{address}/v1", "model": "grader", "key_variable": "JUDGE_KEY"}
        settings["judge"] = usual | (judge or {})
    plan = plan_with(mt_bench=settings)
    bench = plan.scores.mt_bench
    fetch.fetch_questions(bench)
    if not bench.answers.finished:
        save_model(plan.export.path, context=256)
        answers.answer_questions(bench, threads=1)
    return plan


def judged(*arguments, **settings):
    plan = answered(*arguments, **settings)
    judge_answers(plan.scores.mt_bench)
    return plan, lines_of(plan.scores.mt_bench.verdicts.path / "judgments.jsonl")


class FaultyJudge:
    """The first attempt at each prompt meets one of six fates, in turn."""

    def __init__(self):
        self.lock, self.finished = threading.Lock(), threading.Event()
        self.places, self.ratings, self.fates = {}, {}, Counter()

    def __call__(self, request):
        assert request.path == "/v1/chat/completions"
        assert request.headers["Authorization"] == f"Bearer {KEY}"
        with self.lock:
            first = (prompt := prompt_of(request)) not in self.places
            place = self.places.setdefault(prompt, len(self.places))
            fate = {0: "429", 1: "500", 2: "page", 3: "silence"}.get(place % 16) if first else None
            fate = fate or ("nonsense" if place % 10 == 9 else "rating")
            self.fates[fate] += 1
        if fate == "silence":
            self.finished.wait()
            return 504, {}, b""
        if fate == "rating":
            self.ratings[prompt] = 1 + place % 9
            return completion(f"Fair.\nGrade: [[{self.ratings[prompt]}]]")
        return {
            "429": (429, {"Retry-After": "0.01"}, f"Slow down, {KEY}".encode()),
            "500": (500, {}, b""),
            "page": (200, {}, b"<html>"),
            "nonsense": completion([None, "", "[[11]]", f"Bananas {KEY}"][place // 10 % 4]),
        }[fate]


def test_all_80_questions_against_a_faulty_judge(monkeypatch, caplog):
    caplog.set_level("INFO")
    rows = (
        {"question_id": n, "category": category, "turns": [f"猫{n}は？", f"犬{n}は？"]}
        for n, category in enumerate(sorted([*TEMPERATURES] * 10), 1)
    )
    published = "".join(json.dumps(row) + "\n" for row in rows).encode()
    faulty = FaultyJudge()
    with serving(lambda _: (200, {}, published)) as files, serving(faulty) as address:
        monkeypatch.setattr(fetch, "ADDRESS", f"{files}/question_full.jsonl")
        monkeypatch.setattr(fetch, "_SHA256", hashlib.sha256(published).hexdigest())
        judge = {"timeout_seconds": 1, "concurrency": 10, "max_missing": 0.1}
        settings = {"questions": None, "judge": judge}
        try:
            plan, judgments = judged(address, **settings)
        finally:
            faulty.finished.set()
        paid = faulty.fates.copy()
        assert judged(address, **settings)[1] == judgments
        assert faulty.fates - paid == {"nonsense": 16}
    print(faulty.fates)
    assert all(faulty.fates[fate] == 10 for fate in ("429", "500", "page", "silence"))
    assert [(j["question_id"], j["turn"]) for j in judgments] == [
        (number, turn) for number in range(1, 81) for turn in (1, 2)
    ]
    assert all(j["score"] == faulty.ratings.get(j["user_prompt"], -1) for j in judgments)
    scores = gathered(plan).loc["base"].xs("rating", level="metric")
    assert len(scores) == 1 + 2 + 8 and scores.examples["mt_bench"] == 144
    assert scores.value["mt_bench"] == pytest.approx(pd.Series(faulty.ratings).mean())
    facts = plan.scores.table.facts()
    assert (facts["mt_bench"]["unparsable"], facts["mt_bench"]["rated"]) == (16, 144)
    assert "16 whose verdict held no rating" in facts["notes"][0]
    stored = b"".join(file.read_bytes() for file in Path("store").rglob("*") if file.is_file())
    assert "answered 429" in caplog.text and KEY not in caplog.text and KEY.encode() not in stored


def test_both_turns_are_answered_at_the_categorys_temperature_and_stay_unscored(monkeypatch):
    calls = []

    def reply_to(model, tokenizer, messages, sampling):
        calls.append(([message["content"] for message in messages], sampling.temperature))
        return SimpleNamespace(text=f" reply {len(calls)}\n\n### 指示:\nthe next question")

    monkeypatch.setattr(answers, "reply_to", reply_to)
    monkeypatch.setattr(answers, "write", lambda model, drafts: [])
    plan = answered(limit=2)
    assert calls == [
        (["猫1{x}"], 0.1),
        (["猫3{x}"], 0.5),
        (["猫1{x}", "reply 1", "犬1"], 0.1),
        (["猫3{x}", "reply 2", "犬3"], 0.5),
    ]
    last = lines_of(plan.scores.mt_bench.answers.path / "answers.jsonl")[-1]
    assert list(last) == ["question_id", "answer_id", "model_id", "choices", "tstamp"]
    assert last["choices"][0]["turns"] == ["reply 2", "reply 4"]
    assert list(gathered(plan).index) == [("base", "heldout/a", "loss")]
    assert "unscored" in plan.scores.table.facts()["notes"][0]


def test_an_outage_stops_the_job_and_the_rerun_asks_only_for_the_rest():
    served, most = [], 2

    def server(request):
        if len(served) == most:
            return 503, {}, b""
        served.append(prompt_of(request))
        return completion("[[7]]")

    with serving(server) as address:
        with pytest.raises(UserError, match=r"no verdict in 3 attempt.*503"):
            judged(address, {"retries": 2, "concurrency": 1})
        most = None
        judged(address)
    assert len(served) == len(set(served)) == 6


def test_requests_are_paced_and_wait_as_long_as_the_server_asks():
    times = []

    def server(request):
        times.append(time.monotonic())
        return (429, {"Retry-After": "0.4"}, b"") if len(times) == 1 else completion("[[7]]")

    with serving(server) as address:
        judged(address, {"requests_per_minute": 1200, "concurrency": 1})
    assert times[1] - times[0] >= 0.4 and times[-1] - times[0] >= 0.4 + 5 * 0.05


@pytest.mark.parametrize(
    ("status", "message", "requests"),
    [
        (401, "valid key in JUDGE_KEY", 1),
        (404, "Check `url`", 1),
        (400, "rated only 0 of 6.*refused", 6),
    ],
)
def test_a_wrong_setting_is_named_and_not_retried(status, message, requests):
    seen = []
    with (
        serving(lambda request: seen.append(1) or (status, {}, KEY.encode())) as address,
        pytest.raises(UserError, match=message) as raised,
    ):
        judged(address, {"concurrency": 1})
    assert len(seen) == requests and KEY not in str(raised.value)


def test_users_prompts_references_and_options_reach_the_judge_and_a_refusal_is_counted():
    templates = {
        "single-v1": "{question}",
        "single-v1-multi-turn": "{question_2}",
        "single-math-v1": "{question} {ref_answer_1}",
        "single-math-v1-multi-turn": "{question_1} {ref_answer_2}",
    }
    prompts = [{"name": name, "prompt_template": text} for name, text in templates.items()]
    references = [{"question_id": n, "choices": [{"turns": ["A", "B"]}]} for n in ("1", 2)]
    judge = {
        "prompts": save_lines("prompts.jsonl", prompts),
        "reference_answers": save_lines("references.jsonl", references),
        "options": {"temperature": None, "seed": 1},
        "max_missing": 0.2,
    }

    def server(request):
        assert set(json.loads(request.body)) == {"model", "messages", "max_tokens", "seed"}
        return (400, {}, b"too long") if prompt_of(request) == "犬3" else completion("[[4]]")

    with serving(server) as address:
        plan, judgments = judged(address, judge)
        asked = ["猫1{x} A", "猫1{x} B", "猫2{x} A", "猫2{x} B", "猫3{x}", "犬3"]
        assert [judgment["user_prompt"] for judgment in judgments] == asked
        row = gathered(plan).loc["base", "mt_bench", "rating"]
        assert (row.value, row.examples, plan.scores.table.facts()["mt_bench"]["refused"]) == (
            4,
            5,
            1,
        )
        save_lines("references.jsonl", references[:1])
        with pytest.raises(UserError, match="no answer to question 2"):
            answered(address, judge)


@pytest.mark.parametrize(
    ("verdict", "rating"),
    [
        ("Rating: [[8]]", 8),
        ("評価：［［７.５］］", 7.5),
        ("It begs for [[10]].\nRating: [[2]]\nThat is all.", 2),
        ("Good.\nRating: [6]", 6),
        ("It should return x[1]", None),
        ("The list [3] is wrong.\nI cannot say more.", None),
        ("[[0]]", None),
        ("[[rating]]", None),
    ],
)
def test_ratings(verdict, rating):
    assert rating_in(verdict) == rating


@pytest.mark.full
def test_a_real_llama_cpp_server_as_the_judge(real_data):
    """Its model is random, so a grammar must spell the rating for it."""
    pytest.importorskip("gguf")
    from fugaku_llm.model.gguf import write_gguf

    (save_model(Path("judge"), context=2048) / TEMPLATE_FILE).write_text(CHAT_TEMPLATE)
    write_gguf(Path("judge"), Path("judge.gguf"))
    questions = {"questions": str(real_data / "eval/japanese_mt_bench/question_full.jsonl")}
    with llama_server("judge.gguf") as server:

        def judged_under(grammar):
            judge = {"options": {"grammar": grammar, "max_tokens": 20}, "concurrency": 2}
            return judged(server.address, judge, limit=4, **questions)[1]

        judgments = judged_under('root ::= "Grade: [[" [1-9] "]]"')
        assert [judgment["outcome"] for judgment in judgments] == ["rated"] * 8
        with pytest.raises(UserError, match="rated only 0 of 8"):
            judged_under("root ::= [a-z]+")


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        ((400, {}, b"credit is too low"), "rated only 2 of 6.*credit is too low"),
        (completion("", "length"), "rated only 2 of 6.*ran out of tokens"),
        (completion("A [[9]] would need", "length"), "rated only 2 of 6.*ran out of tokens"),
        (completion(None, "content_filter"), "rated only 2 of 6"),
        (completion("I cannot say."), "rated only 2 of 6.*I cannot say"),
        ((429, {}, b'{"code": "insufficient_quota"}'), "no credit left"),
    ],
)
def test_too_few_verdicts_fail_and_the_rerun_asks_only_for_the_missing(failure, message):
    rated, most = [], 2

    def server(request):
        return failure if len(rated) == most else rated.append(1) or completion("[[7]]")

    with serving(server) as address:
        with pytest.raises(UserError, match=message):
            judged(address, {"concurrency": 1})
        most = None
        assert [judgment["score"] for judgment in judged(address)[1]] == [7] * 6
    assert len(rated) == 6


def test_a_reasoning_model_gets_the_fields_that_it_takes_and_a_trial_finds_a_useless_judge():
    def server(request):
        body = json.loads(request.body)
        if refused := sorted({"max_tokens", "temperature"} & set(body)):
            return 400, {}, f"Unsupported parameter: '{refused[0]}'".encode()
        enough = body["max_completion_tokens"] > 2048
        return completion("[[6]]") if enough else completion("", "length")

    with serving(server) as address:
        plan, judgments = judged(address)
        assert [judgment["score"] for judgment in judgments] == [6] * 6
        judge = plan.scores.mt_bench.settings.judge
        endpoint.try_out(judge)
        for options, message in [
            ({"temperature": 0.5}, "refused a trial.*temperature.*`options`"),
            ({"max_completion_tokens": 9}, "ran out of tokens"),
        ]:
            with pytest.raises(UserError, match=message):
                endpoint.try_out(judge.model_copy(update={"options": options}))
