"""The five ready benchmarks: where their data is, and how it is read from its published forms."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fugaku_llm.config.evaluate import TaskSettings
from fugaku_llm.corpus.readers import kinds
from fugaku_llm.corpus.sources.search import find_files
from fugaku_llm.errors import UserError
from fugaku_llm.evaluate.records import Row, Unfit, folded, read_table, text_in, whole_number_in

_TABLES = ("json", "jsonl", "csv", "parquet")


def _jcommonsenseqa(row: Row) -> Iterator[Row]:
    example: Row = {
        key: text_in(row, key) for key in ("question", *map("choice{}".format, range(5)))
    }
    if not 0 <= (label := whole_number_in(row, "label")) < 5:
        raise Unfit(f"has the label {label}, which is not one of 0 to 4")
    yield example | {"label": label}


def _blimp(row: Row) -> Iterator[Row]:
    pair = {key: text_in(row, key) for key in ("sentence_good", "sentence_bad")}
    yield pair | {"subtask": text_in(row, "uid") if row.get("uid") else "unnamed"}


def _jblimp(row: Row) -> Iterator[Row]:
    yield {f"sentence_{kind}": text_in(row, f"{kind}_sentence") for kind in ("good", "bad")}


def _jsquad(row: Row) -> Iterator[Row]:
    """SQuAD's nested JSON, or the Hub's row for each question."""
    for level in ("data", "paragraphs", "qas"):
        if isinstance(inner := row.get(level), list):
            context = {"context": row.get("context")} if level == "qas" else {}
            for element in inner:
                yield from _jsquad(context | (element if isinstance(element, dict) else {}))
            return
    example: Row = {key: text_in(row, key) for key in ("context", "question")}
    answers: Any = row.get("answers")
    try:
        first = answers["text"][0] if isinstance(answers, dict) else answers[0]["text"]
    except (LookupError, TypeError):
        raise Unfit(f"has no `answers` to the question {example['question']!r:.60}") from None
    yield example | {"answers": {"text": [text_in({"answers": first}, "answers")]}}


def _gsm8k(row: Row) -> Iterator[Row]:
    example = {key: text_in(row, key) for key in ("question", "answer")}
    if "#### " not in example["answer"]:
        raise Unfit("has an `answer` that does not end in '#### ' and a number")
    yield example


@dataclass(frozen=True)
class ReadyTask:
    examples_in: Callable[[Row], Iterator[Row]]
    definition: str
    """The prompt and the metrics: a file among lm-eval's tasks."""
    dataset: str
    subset: str | None
    """Its configuration on the Hub. '*' stands for all of them."""
    split: str
    word: str
    """In the name of the file to score, where a folder has several."""
    has_shots: bool = True


_JGLUE = "japanese_leaderboard/ja_leaderboard_{}.yaml".format
_PAIRS = "blimp/_template_yaml"
READY = {
    "jcommonsenseqa": ReadyTask(
        _jcommonsenseqa,
        _JGLUE("jcommonsenseqa"),
        "sbintuitions/JCommonsenseQA",
        None,
        "validation",
        "valid",
    ),
    "blimp": ReadyTask(_blimp, _PAIRS, "nyu-mll/blimp", "*", "train", "", has_shots=False),
    "jblimp": ReadyTask(
        _jblimp, _PAIRS, "polm-stability/jblimp", None, "train", "validated_", has_shots=False
    ),
    "jsquad": ReadyTask(
        _jsquad, _JGLUE("jsquad"), "sbintuitions/JSQuAD", None, "validation", "valid"
    ),
    "gsm8k": ReadyTask(_gsm8k, "gsm8k/gsm8k.yaml", "openai/gsm8k", "main", "test", "test"),
}


def _tables_at(pattern: str, task: TaskSettings) -> list[Path]:
    try:
        found = find_files(pattern)
    except UserError as error:
        raise UserError(f"evaluate.tasks, '{task.name}': {error}") from None
    files = [
        file.path
        for file in found
        if file.named or kinds.choose_format(file.name, None, named=False) in _TABLES
    ]
    if not files:
        raise UserError(
            f"evaluate.tasks, '{task.name}': {pattern} holds no JSON, JSONL, CSV or Parquet file."
        )
    # GSM8K is published with a second copy of each split, whose answers are reworded.
    return [file for file in files if "socratic" not in f"{file.parent.name}{file.name}"] or files


def local_files(task: TaskSettings) -> tuple[list[Path], list[Path]]:
    """The files to score, and those that the shots come from. None for data on the Hub."""
    if not (task.ready and task.path):
        return [], []
    ready, files = READY[task.name.lower()], _tables_at(task.path, task)
    training = [file for file in files if ready.has_shots and "train" in file.name.lower()]
    others = [file for file in files if file not in training]
    scored = [file for file in others if ready.word in file.name.lower()] or others or files
    if task.shots_path:
        training = _tables_at(task.shots_path, task)
    return scored, [file for file in training if file not in scored]


def examples_of(name: str, rows: Iterable[Row], origin: str) -> list[Row]:
    """A task's examples, with just the fields that its prompt uses."""
    examples: list[Row] = []
    for number, row in enumerate(rows, 1):
        try:
            examples += READY[name].examples_in(folded(row))
        except Unfit as unfit:
            raise UserError(
                f"{origin}, record {number} {unfit}. Give {name} in its published form, or set "
                "`score: false` on the task to use the file for `decontaminate` alone."
            ) from None
    if not examples:
        raise UserError(f"{origin} holds no example of {name}.")
    return examples


def read_examples(name: str, files: list[Path]) -> list[Row]:
    return [row for file in files for row in examples_of(name, read_table(file), str(file))]
