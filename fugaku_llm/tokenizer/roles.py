"""Which tokens start, end and pad a text, and the files in which Transformers keeps that."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from fugaku_llm.errors import UserError
from fugaku_llm.store import atomic_path

SETTINGS_FILE = "tokenizer_config.json"
GENERATION_FILE = "generation_config.json"
TEMPLATE_FILE = "chat_template.jinja"

END_PIECES = ("</s>", "<EOD>", "<|endoftext|>", "<eos>", "<|end_of_text|>")
"""Tried in turn when a tokenizer declares no end token."""


class Roles(NamedTuple):
    end: int
    """Ends every document."""
    start: int | None
    pad: int
    adds_start: bool = False
    """Whether the model expects `start` before every text."""
    other_ends: tuple[int, ...] = ()
    """Also stop generation, as the end of a turn does."""
    template: str | None = None
    """The model's own chat template."""

    @classmethod
    def plain(cls, end: int) -> "Roles":
        """One token does it all, since in training each document follows the last one's end."""
        return cls(end, end, end)

    @property
    def ends(self) -> tuple[int, ...]:
        return (self.end, *self.other_ends)

    @property
    def opening(self) -> int:
        """What a model reads just before a document's text."""
        return self.start if self.adds_start and self.start is not None else self.end

    @property
    def lead(self) -> list[int]:
        """What stands between a document's text and the end token of the one before."""
        return [] if self.opening == self.end else [self.opening]

    def config(self) -> dict[str, Any]:
        return {
            "bos_token_id": self.end if self.start is None else self.start,
            "eos_token_id": list(self.ends) if self.other_ends else self.end,
        }

    def generation_config(self) -> dict[str, Any]:
        return self.config() | {"pad_token_id": self.pad}


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_roles(folder: Path, roles: Roles, piece: Callable[[int], str]) -> None:
    settings = {
        # A model's own class, such as GPT2Tokenizer, would rebuild the pipeline its own way.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": None if roles.start is None else piece(roles.start),
        "eos_token": piece(roles.end),
        "pad_token": piece(roles.pad),
        **({"add_bos_token": True} if roles.adds_start else {}),
        # Transformers would also split the markers that a template writes.
        "split_special_tokens": roles.template is None,
        "clean_up_tokenization_spaces": False,
        # GPT-2 would add token type ids to the input as if they were tokens.
        "model_input_names": ["input_ids", "attention_mask"],
    }
    write_text(folder / SETTINGS_FILE, json.dumps(settings, indent=1))
    if roles.other_ends:
        write_text(folder / GENERATION_FILE, json.dumps(roles.generation_config(), indent=1) + "\n")
    if roles.template:
        write_text(folder / TEMPLATE_FILE, roles.template)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Fetch it anew.") from None


def read_object(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    try:
        return dict(json.loads(read_text(path))) if path.exists() else {}
    except (TypeError, ValueError) as error:
        raise UserError(f"{path} is not a readable JSON object: {error}.") from None


def read_template(folder: Path) -> str | None:
    """Of several named templates, the one that Transformers uses for plain conversations."""
    if (folder / TEMPLATE_FILE).exists():
        return read_text(folder / TEMPLATE_FILE) or None
    match read_object(folder / SETTINGS_FILE).get("chat_template"):
        case None | "":
            return None
        case str(template):
            return template
        case list(named):
            for entry in named:
                match entry:
                    case {"name": "default", "template": str(template)}:
                        return template
    raise UserError(
        f"{folder / SETTINGS_FILE} has no default chat_template. Put the one to use in "
        f"{TEMPLATE_FILE} beside it."
    )
