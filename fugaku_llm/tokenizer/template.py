"""A model's own chat template, run so that only the template itself can write special tokens."""

import re
from functools import cached_property, lru_cache

from fugaku_llm.errors import UserError
from fugaku_llm.tokenizer.base import Tokenizer
from fugaku_llm.tokenizer.fugaku_format import Messages
from fugaku_llm.tokenizer.json_file import JsonTokenizer


class UnfitConversation(UserError):
    """The template cannot write this conversation. The message is the reason."""


class Template:
    def __init__(self, tokenizer: JsonTokenizer) -> None:
        self._tokenizer, roles = tokenizer, tokenizer.roles
        ids = {"bos": roles.start, "eos": roles.end, "pad": roles.pad, "unk": tokenizer.unknown_id}
        self._names = {f"{k}_token": tokenizer.piece(n) for k, n in ids.items() if n is not None}
        self._special = {tokenizer.piece(token): token for token in tokenizer.special_ids()}
        longest_first = sorted(self._special, key=len, reverse=True)
        self._spelling = re.compile("|".join(map(re.escape, longest_first)))
        self._hidden = re.compile(rf"\[{tokenizer.SECRET}(\d+)\]")

    def render(self, messages: Messages, *, prompt: bool = False) -> str:
        """The text, with a stand-in for each special token that the template wrote."""
        from jinja2 import TemplateSyntaxError
        from transformers.utils.chat_template_utils import render_jinja_template

        tokenizer = self._tokenizer
        hidden = [{**message, "content": self._hide(message["content"])} for message in messages]
        try:
            (text,), _ = render_jinja_template(
                [hidden],
                chat_template=tokenizer.roles.template,
                add_generation_prompt=prompt,
                **self._names,
            )
        except TemplateSyntaxError as error:
            raise UserError(
                f"The chat template of {tokenizer.origin} is malformed, on line {error.lineno}: "
                f"{error.message} Mend it in the model's folder."
            ) from None
        except Exception as error:  # A template is a program, and may fail in any way.
            raise UnfitConversation(f"the chat template refuses it: {str(error)[:200]}") from None
        text = self._spelling.sub(lambda found: tokenizer.stand_in(self._special[found[0]]), text)
        return self._hidden.sub(lambda found: tokenizer.piece(int(found[1])), text)

    def _hide(self, content: str) -> str:
        secret = self._tokenizer.SECRET
        return self._spelling.sub(lambda found: f"[{secret}{self._special[found[0]]}]", content)

    def encode(self, rendered: str) -> list[int]:
        return self._tokenizer.encode_marked(rendered)

    def text(self, messages: Messages) -> str:
        """The prompt as Transformers would show it."""
        text = self.render(messages, prompt=True)
        for piece, token in self._special.items():
            text = text.replace(self._tokenizer.stand_in(token), piece)
        return text

    @cached_property
    def turn_end(self) -> int | None:
        """The first special token that the template writes after an answer."""
        answer = f"answer {self._tokenizer.SECRET}"
        turns = [{"role": "user", "content": "?"}, {"role": "assistant", "content": answer}]
        after = self.encode(self.render(turns).rpartition(answer)[2])
        markers = set(self._special.values()) - {self._tokenizer.unknown_id}
        return next((token for token in after if token in markers), None)


@lru_cache(maxsize=2)
def template_of(tokenizer: Tokenizer) -> Template:
    assert isinstance(tokenizer, JsonTokenizer), "loading converts any other that has a template"
    return Template(tokenizer)
