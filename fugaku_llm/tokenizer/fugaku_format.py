"""Fugaku-LLM's prompt format: as text, as token ids, and as a chat template.

The text holds no special token, since our tokenizers read `</s>` as four characters. A model learns
to predict the end token after each response, and the next turn follows the response directly.
"""

import json
from collections.abc import Iterator, Mapping, Sequence

from fugaku_llm.tokenizer.base import Tokenizer

Messages = Sequence[Mapping[str, str]]
"""Each has a `content` and a `role`: user, assistant or, in the first alone, system."""

PREAMBLE = "以下は、タスクを説明する指示です。要求を適切に満たす応答を書きなさい。"
_HEADINGS = {"user": "\n\n### 指示:\n", "assistant": "\n\n### 応答:\n"}

CHAT_TEMPLATE = (
    "{%- if messages[0]['role'] != 'system' %}{{- PREAMBLE }}{%- endif %}\n"
    "{%- for message in messages %}\n"
    "  {%- if message['role'] == 'system' and loop.first %}{{- message['content'] }}\n"
    "  {%- elif message['role'] == 'user' %}{{- USER + message['content'] }}\n"
    "  {%- elif message['role'] == 'assistant' %}{{- ASSISTANT + message['content'] }}\n"
    "  {%- else %}{{- raise_exception('Roles are user, assistant and a first system.') }}\n"
    "  {%- endif %}\n"
    "{%- endfor %}\n"
    "{%- if add_generation_prompt %}{{- ASSISTANT }}{%- endif %}"
)
for _name, _text in {"preamble": PREAMBLE, **_HEADINGS}.items():
    CHAT_TEMPLATE = CHAT_TEMPLATE.replace(_name.upper(), json.dumps(_text, ensure_ascii=False))


def fugaku_template(adds_start: bool) -> str:
    return "{{- bos_token }}\n" * adds_start + CHAT_TEMPLATE


def is_fugaku_template(template: str | None) -> bool:
    """Others, such as llm-jp's, have the same words and differ in their special tokens."""
    return template in (fugaku_template(False), fugaku_template(True))


def _passages(messages: Messages) -> Iterator[str]:
    """What the model reads and what it writes, in turn. The last may be followed by no response."""
    read = PREAMBLE
    for message in messages:
        if message["role"] == "system":
            read = message["content"]
        elif message["role"] == "user":
            read += _HEADINGS["user"] + message["content"]
        else:
            yield read + _HEADINGS["assistant"]
            yield message["content"]
            read = ""
    if read:
        yield read + _HEADINGS["assistant"]


def prompt_text(messages: Messages) -> str:
    return "".join(_passages(messages))


def encode_passages(tokenizer: Tokenizer, messages: Messages) -> list[list[int]]:
    """The ids of prompts and responses in turn: together, those of the whole text.

    Where a piece would span two passages, the later is encoded alone, as it would be generated.
    """
    passages: list[list[int]] = []
    text, before = "", list[int]()
    for passage in _passages(messages):
        text += passage
        whole = tokenizer.encode_opened(text)
        clean = whole[: len(before)] == before
        passages.append(whole[len(before) :] if clean else tokenizer.encode(passage))
        before = whole
    return passages
