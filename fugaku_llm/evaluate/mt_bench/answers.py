"""The job in which the model answers both turns of each question."""

from collections import Counter
from typing import Any

import torch

from fugaku_llm.evaluate.decoding import Draft, Sampling, rows_that_fit, write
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
from fugaku_llm.evaluate.pretrained import load_model, prompt_room, reply_to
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


def _replies(model: Any, drafts: list[Draft]) -> list[str]:
    for draft in write(model, drafts):
        draft.finished |= _NEXT_TURN in draft.text
    return [draft.text.partition(_NEXT_TURN)[0].strip() for draft in drafts]


def _converse(
    model: Any, tokenizer: Tokenizer, questions: list[Question], max_tokens: int
) -> list[Row]:
    room = prompt_room(model.config.max_position_embeddings, max_tokens)
    chats: list[list[dict[str, str]]] = [[] for _ in questions]
    rows: list[Row] = [{"turns": [], "truncated": []} for _ in questions]
    for turn in range(2):
        drafts = []
        for question, chat, row in zip(questions, chats, rows, strict=True):
            chat.append({"role": "user", "content": question.turns[turn]})
            row["truncated"].append(len(encode_prompt(tokenizer, chat)) > room)
            seed = (2 * question.question_id + turn) % 2**32
            sampling = Sampling(max_tokens, TEMPERATURES[question.category], seed)
            drafts.append(reply_to(model, tokenizer, chat, sampling))
        for reply, chat, row in zip(_replies(model, drafts), chats, rows, strict=True):
            row["turns"].append(reply)
            chat.append({"role": "assistant", "content": reply})
    return rows


def answer_questions(mt_bench: MtBenchPlan, threads: int) -> None:
    torch.set_num_threads(threads)
    settings, target = mt_bench.settings, mt_bench.answers
    questions = _chosen(read_questions(mt_bench.questions.path / QUESTIONS), settings.limit)
    model, tokenizer = load_model(mt_bench.model.folder), load_tokenizer(mt_bench.model.folder)
    journal = Journal(target.path / ".journal")
    keys = [digest_of([target.digest, question]) for question in questions]
    # Two answers, and about as much again for the questions.
    size = rows_that_fit(model, min(3 * settings.max_tokens, model.config.max_position_embeddings))
    with Progress("answer MT-Bench", len(questions), "question") as progress:
        for first in range(0, len(questions), size):
            batch, own = questions[first : first + size], keys[first : first + size]
            if not journal.entries.keys() >= set(own):
                said = _converse(model, tokenizer, batch, settings.max_tokens)
                journal.add(dict(zip(own, said, strict=True)))
            progress.advance(len(batch))
    rows = (
        {
            "question_id": question.question_id,
            "answer_id": key,
            "model_id": mt_bench.model_id,
            "choices": [{"index": 0, **journal.entries[key]}],
            # FastChat's place for the time, which would make equal runs differ.
            "tstamp": 0.0,
        }
        for question, key in zip(questions, keys, strict=True)
    )
    write_lines(target.path / QUESTIONS, (question._asdict() for question in questions))
    write_lines(target.path / ANSWERS, rows)
    target.finish(questions=len(questions))
    journal.discard()
