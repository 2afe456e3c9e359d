"""The job in which the model answers both turns of each question."""

from collections import Counter
from typing import Any

import torch

from fugaku_llm.evaluate.journal import Journal
from fugaku_llm.evaluate.mt_bench.files import (
    ANSWERS,
    QUESTIONS,
    TEMPERATURES,
    Question,
    read_questions,
    write_lines,
)
from fugaku_llm.evaluate.plan import MtBenchPlan
from fugaku_llm.evaluate.pretrained import Sampling, answer, load_model, prompt_room
from fugaku_llm.evaluate.records import Row
from fugaku_llm.progress import Progress
from fugaku_llm.store import digest_of
from fugaku_llm.tokenizer import Tokenizer, load_tokenizer
from fugaku_llm.tokenizer.chat import encode_prompt

# A base model goes on to write the user's next turn.
_NEXT_TURN = "### 指示"


def _chosen(questions: list[Question], limit: int | None) -> list[Question]:
    """The file is sorted by category, so its first few would all be of one."""
    seen, places = Counter[str](), {}
    for question in questions:
        seen[question.category] += 1
        places[question.question_id] = seen[question.category]
    return sorted(sorted(questions, key=lambda q: places[q.question_id])[:limit])


def _converse(model: Any, tokenizer: Tokenizer, question: Question, max_tokens: int) -> Row:
    room = prompt_room(model.config.max_position_embeddings, max_tokens)
    messages, turns, cut = [], [], []
    for number, turn in enumerate(question.turns):
        messages.append({"role": "user", "content": turn})
        cut.append(len(encode_prompt(tokenizer, messages)) > room)
        seed = (2 * question.question_id + number) % 2**32
        sampling = Sampling(max_tokens, TEMPERATURES[question.category], seed)
        text = ""
        for piece in answer(model, tokenizer, messages, sampling):
            if _NEXT_TURN in (text := text + piece):
                break
        turns.append(text.partition(_NEXT_TURN)[0].strip())
        messages.append({"role": "assistant", "content": turns[-1]})
    return {"turns": turns, "truncated": cut}


def answer_questions(mt_bench: MtBenchPlan, threads: int) -> None:
    torch.set_num_threads(threads)
    settings, target = mt_bench.settings, mt_bench.answers
    questions = _chosen(read_questions(mt_bench.questions.path / QUESTIONS), settings.limit)
    model, tokenizer = load_model(mt_bench.model.folder), load_tokenizer(mt_bench.model.folder)
    journal, rows = Journal(target.path / ".journal"), []
    with Progress("answer MT-Bench", len(questions), "question") as progress:
        for question in questions:
            if (key := digest_of([target.digest, question])) not in journal.entries:
                journal.add({key: _converse(model, tokenizer, question, settings.max_tokens)})
            rows.append(
                {
                    "question_id": question.question_id,
                    "answer_id": key,
                    "model_id": mt_bench.model_id,
                    "choices": [{"index": 0, **journal.entries[key]}],
                    # FastChat's place for the time, which would make equal runs differ.
                    "tstamp": 0.0,
                }
            )
            progress.advance()
    write_lines(target.path / QUESTIONS, (question._asdict() for question in questions))
    write_lines(target.path / ANSWERS, rows)
    target.finish(questions=len(questions))
    journal.discard()
