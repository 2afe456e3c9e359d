"""From Dolly-style and chat-message records to conversations."""

import json
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from fugaku_llm.config.instruct import FieldNames, InstructionSource
from fugaku_llm.corpus.readers import Options, kinds, read_records
from fugaku_llm.corpus.readers.base import Row, Unwanted
from fugaku_llm.corpus.readers.fields import PROBED_ROWS, fold, valid_unicode
from fugaku_llm.corpus.readers.file import TABLES
from fugaku_llm.errors import UserError

Conversation = list[dict[str, str]]

_USUAL_NAMES = {
    "instruction": ("instruction", "prompt", "question"),
    "input": ("input", "context"),
    "response": ("output", "response", "completion", "answer"),
    "messages": ("messages", "conversations", "conversation"),
}
_ROLES = {
    "system": "system",
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "bot", "model"), "assistant"),
}
# One JSON object may wrap a whole data set.
_LARGEST_RECORD = 2**31


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def _named(row: Row, fields: FieldNames) -> Row:
    """The row's values under our four names and `system`. What it lacks is left out."""
    folded = {fold(key): value for key, value in row.items()}
    found = {}
    for ours, usual in (_USUAL_NAMES | {"system": ("system",)}).items():
        given = getattr(fields, ours, None)
        # A field that the config gives one meaning has no other: `input` may be the instruction.
        taken = {fold(name) for _, name in fields if name}
        names = [fold(given)] if given else [name for name in usual if name not in taken]
        if values := [folded[name] for name in names if name in folded]:
            found[ours] = next((value for value in values if not _is_missing(value)), None)
    if fields.response and not fields.messages:
        found.pop("messages", None)
    return found


def _is_record(named: Row) -> bool:
    return "messages" in named or named.keys() >= {"instruction", "response"}


def _text(value: Any) -> str:
    if _is_missing(value):
        return ""
    if isinstance(value, list) and all(isinstance(p, dict) and p.get("text") for p in value):
        return "\n".join(_text(part["text"]) for part in value)
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise Unwanted("a field is not text")
    text = valid_unicode(str(value)).removeprefix("\ufeff").replace("\r\n", "\n")
    # A first line's indentation may belong to code.
    return text.rstrip().lstrip("\n")


def _turns(messages: Any) -> Iterator[tuple[str, str]]:
    if isinstance(messages, str):  # As a spreadsheet's cell holds them.
        with suppress(ValueError, RecursionError):
            messages = json.loads(messages, strict=False)
    if not (isinstance(messages, list) and all(isinstance(m, dict) for m in messages)):
        raise Unwanted("the messages are not a list of objects")
    for message in messages:
        message = {fold(key): value for key, value in message.items()}
        role = _ROLES.get(fold(message.get("role", message.get("from"))))
        if role is None:
            raise Unwanted("a role is not system, user or assistant")
        yield role, _text(message.get("content", message.get("value")))


def _conversation(named: Row) -> Conversation:
    if not _is_record(named):
        raise Unwanted("no field for the instruction or the response")
    if named.get("messages"):
        turns = list(_turns(named["messages"]))
    elif isinstance(named.get("instruction"), list) and isinstance(named.get("response"), list):
        turns = list(_turns(named["instruction"] + named["response"]))
    else:
        asked = (_text(named.get(name)) for name in ("instruction", "input"))
        turns = [("user", "\n\n".join(filter(None, asked)))]
        turns.append(("assistant", _text(named.get("response"))))
    system = turns.pop(0)[1] if turns and turns[0][0] == "system" else _text(named.get("system"))
    while turns and turns[-1][0] == "user":
        turns.pop()
    for role, content in turns or [("assistant", "")]:
        if role == "system":
            raise Unwanted("a system message is not the first")
        if not content:
            raise Unwanted("empty instruction" if role == "user" else "empty response")
    if turns[0][0] != "user":
        raise Unwanted("the assistant speaks first")
    turns = [("system", system), *turns] if system else turns
    return [{"role": role, "content": content} for role, content in turns]


def _reading_options(path: Path, source: InstructionSource) -> Options:
    format = source.format
    if not format and kinds.kind_of(path.name) not in (*TABLES, kinds.ARCHIVE, kinds.BINARY):
        format = "jsonl"
    encoding = source.files.encoding
    options = Options(format, text_field=(), encoding=encoding, max_document_bytes=_LARGEST_RECORD)
    if (format or kinds.kind_of(path.name)) == "csv":
        # A column that must be there tells the header from title rows, and shows the separator.
        given = filter(None, (source.fields.response, source.fields.messages))
        for column in (*given, *_USUAL_NAMES["response"], *_USUAL_NAMES["messages"]):
            with suppress(UserError):
                next(read_records(path, guided := replace(options, text_field=(column,))), None)
                return guided
    return options


def _rows(path: Path, source: InstructionSource) -> Iterator[Row]:
    for row in read_records(path, _reading_options(path, source)):
        lists = [v for v in row.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
        wrapped = (rows for rows in lists if _is_record(_named(rows[0], source.fields)))
        inner = [row] if _is_record(_named(row, source.fields)) else next(wrapped, [row])
        yield from (record if isinstance(record, dict) else {} for record in inner)


def read_conversations(
    path: Path, source: InstructionSource, dropped: Counter[str]
) -> Iterator[Conversation]:
    """Each ends with a response. A record that makes no conversation is counted by its reason."""
    # Fields that none of the first rows has are taken for a mistake in the config.
    unseen = {"record"} | {ours for ours, given in source.fields if given}
    present: dict[str, None] = {}
    count = 0
    for count, row in enumerate(_rows(path, source), 1):
        named = _named(row, source.fields)
        if unseen:
            unseen -= named.keys() | ({"record"} if _is_record(named) else set())
            present |= dict.fromkeys(row)
            if unseen and count >= PROBED_ROWS:
                break
        try:
            yield _conversation(named)
        except Unwanted as reason:
            dropped[str(reason)] += 1
    if unseen and count:
        absent = [getattr(source.fields, ours) for ours in sorted(unseen - {"record"})]
        wanted = f"field '{absent[0]}'" if absent else "instruction with a response, nor messages"
        raise UserError(
            f"{source.dataset or path} has no {wanted}. Its fields are: "
            f"{', '.join(str(name)[:60] for name in list(present)[:30]) or 'none'}. Name them in "
            f"the instruct source '{source.name}', as in "
            "`fields: {instruction: NAME, response: NAME}` or `fields: {messages: NAME}`."
        )
