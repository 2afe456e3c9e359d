"""What the small files in a model's folder say about its tokenizer."""

from pathlib import Path
from typing import Any

from fugaku_llm.errors import UserError
from fugaku_llm.tokenizer.base import Tokenizer
from fugaku_llm.tokenizer.fugaku_format import is_fugaku_template
from fugaku_llm.tokenizer.roles import (
    END_PIECES,
    GENERATION_FILE,
    SETTINGS_FILE,
    Roles,
    read_object,
    read_template,
)

_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_LISTS = ("additional_special_tokens", "extra_special_tokens")


def _content(token: Any) -> str | None:
    content = token.get("content") if isinstance(token, dict) else token
    return content if isinstance(content, str) else None


def added_token(number: int, content: str, **flags: Any) -> dict[str, Any]:
    """As tokenizer.json lists one."""
    return {"id": number, "content": content} | {flag: bool(flags.get(flag)) for flag in _FLAGS}


class Declared:
    """With no folder, nothing is declared."""

    def __init__(self, folder: Path | None) -> None:
        def read(name: str) -> dict[str, Any]:
            return read_object(folder / name) if folder else {}

        self._folder = folder
        self.settings, self._map = read(SETTINGS_FILE), read("special_tokens_map.json")
        self._configs = read("config.json"), read(GENERATION_FILE)
        self._added = read("added_tokens.json")
        template = read_template(folder) if folder else None
        # Ours belongs to a tuning run, and is written anew by the next.
        self.template = None if is_fugaku_template(template) else template

    def has_row(self, token: int) -> bool:
        """Some tokenizers list a token, often for padding, that their model never got."""
        rows = self._configs[0].get("vocab_size")
        return not isinstance(rows, int) or token < rows

    def named(self, role: str) -> str | None:
        key = f"{role}_token"
        return _content(self.settings.get(key)) or _content(self._map.get(key))

    def special_pieces(self) -> list[str]:
        lists = [file.get(key) or [] for file in (self.settings, self._map) for key in _LISTS]
        listed = [_content(t) for each in lists if isinstance(each, list) for t in each]
        return [piece for piece in (*map(self.named, ("bos", "eos", "pad")), *listed) if piece]

    def added_tokens(self) -> list[dict[str, Any]]:
        """Those that are listed outside tokenizer.json, in order."""
        special = self.special_pieces()
        try:
            listed: dict[int, dict[str, Any]] = {
                int(number): {"content": piece, "special": piece in special}
                for piece, number in self._added.items()
            }
            decoder = self.settings.get("added_tokens_decoder") or {}
            listed |= {int(number): token for number, token in decoder.items()}
            return [added_token(n, **listed[n]) for n in sorted(listed) if self.has_row(n)]
        except (AttributeError, TypeError, ValueError):
            raise UserError(
                f"The added tokens in {self._folder} are malformed. Mend added_tokens.json, or "
                f"added_tokens_decoder in {SETTINGS_FILE}."
            ) from None

    def _ids(self, role: str, tokenizer: Tokenizer) -> list[int]:
        """A config often keeps its class's default ids, which may lie outside the vocabulary."""
        given = [file.get(f"{role}_token_id") for file in (self.settings, *self._configs)]
        ids = [one for each in given for one in (each if isinstance(each, list) else [each])]
        return [one for one in ids if isinstance(one, int) and 0 <= one < tokenizer.vocab_size]

    def roles(self, tokenizer: Tokenizer, own_end: int | None, added_start: int | None) -> Roles:
        """`own_end` and `added_start` are what the tokenizer's own file says."""

        def first(*ids: int | None) -> int | None:
            return next((one for one in ids if one is not None), None)

        def by_name(role: str) -> int | None:
            return tokenizer.id_of(self.named(role) or "")

        if added_start is not None and added_start >= tokenizer.vocab_size:
            raise UserError(
                f"{tokenizer.origin} starts every text with id {added_start}, but has only "
                f"{tokenizer.vocab_size} tokens. Mend its post_processor."
            )
        ends = self._ids("eos", tokenizer)
        end = first(by_name("eos"), own_end, *ends, *map(tokenizer.id_of, END_PIECES))
        if end is None:
            raise UserError(
                f"{tokenizer.origin} has no token to end a document with. Name one as eos_token "
                f"in its {SETTINGS_FILE}, or use one of the pieces {', '.join(END_PIECES)}."
            )
        special = tokenizer.special_ids() - {tokenizer.unknown_id}
        start = first(added_start, by_name("bos"))
        adds = added_start is not None or self.settings.get("add_bos_token") is True
        if adds or not self.template:  # A template may write `bos_token`, which must stay empty.
            start = first(start, *(one for one in self._ids("bos", tokenizer) if one in special))
        if adds and (start := first(start, tokenizer.id_of("<s>"))) is None:
            raise UserError(f"{self._folder}/{SETTINGS_FILE} sets add_bos_token. Name a bos_token.")
        pad = by_name("pad")
        return Roles(
            end=end,
            start=start if self.template else first(start, end),
            pad=end if pad is None else pad,
            adds_start=adds,
            other_ends=tuple(dict.fromkeys(one for one in ends if one != end and one in special)),
            template=self.template,
        )
