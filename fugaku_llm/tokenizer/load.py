"""Open the tokenizer in a file, or in a folder as Transformers saves one."""

import json
import re
from pathlib import Path
from typing import Any

import tokenizers

from fugaku_llm.errors import UserError
from fugaku_llm.tokenizer.base import Tokenizer
from fugaku_llm.tokenizer.convert import convert
from fugaku_llm.tokenizer.declared import Declared, added_token
from fugaku_llm.tokenizer.json_file import JSON_FILE, JsonTokenizer, added_start
from fugaku_llm.tokenizer.model_file import MODEL_FILE, SentencePieceTokenizer, schema
from fugaku_llm.tokenizer.roles import END_PIECES, read_text

_JSON_BEGINNING = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"(version|added_tokens|model)"')
_PAIR = ("vocab.json", "merges.txt")
_OTHER_MODELS = ("*.model", "*.spm")
TOKENIZER_FILES = (
    *("tokenizer*", *_OTHER_MODELS, *_PAIR, "added_tokens.json", "special_tokens_map.json"),
    *("chat_template.jinja", "config.json", "generation_config.json"),
)
"""Patterns for all that `load_tokenizer` may read in a folder."""


class NoTokenizer(UserError):
    pass


def load_tokenizer(path: Path) -> Tokenizer:
    """A file stands alone, except that a `tokenizer.json` takes its settings from beside it."""
    if path.is_dir():
        return _from_folder(path)
    if path.suffix == ".json" or _JSON_BEGINNING.match(_beginning(path)):
        declared = Declared(path.parent if path.name == JSON_FILE else None)
        return _from_definition(_read_definition(path), declared, path)
    return SentencePieceTokenizer.read(path)


def _beginning(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(64)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


def _from_folder(folder: Path) -> Tokenizer:
    declared, model, file = Declared(folder), folder / MODEL_FILE, folder / JSON_FILE
    # Llama 3 gives the same name to a list of tiktoken's.
    if model.exists() and not re.match(rb"[\w+/=]+ 0\r?\n", _beginning(model)):
        return _from_model(model, file, declared)
    if file.exists():
        return _from_definition(_read_definition(file), declared, file)
    models = sorted(found for pattern in _OTHER_MODELS for found in folder.glob(pattern))
    if len(models) > 1:
        raise UserError(
            f"{folder} holds several SentencePiece models: {', '.join(m.name for m in models)}. "
            f"Name the model's own {MODEL_FILE}."
        )
    if models:
        return _from_model(models[0], file, declared)
    if all((folder / name).exists() for name in _PAIR):
        return _from_definition(_read_pair(folder, declared), declared, folder)
    raise NoTokenizer(
        f"{folder} holds no tokenizer: it needs a {JSON_FILE}, a SentencePiece `.model`, or "
        f"{' and '.join(_PAIR)}."
    )


def _from_model(path: Path, beside: Path, declared: Declared) -> Tokenizer:
    """SentencePiece runs the model, unless there are tokens or a template that it cannot know."""
    model = SentencePieceTokenizer.read(path, needs_end=False)
    definition = _read_definition(beside) if beside.exists() else None
    added = [*(definition["added_tokens"] if definition else []), *declared.added_tokens()]
    beyond = any(model.vocab_size <= t["id"] and declared.has_row(t["id"]) for t in added)
    if not (beyond or declared.template):
        start = added_start(definition) if definition else None
        return model.with_roles(declared.roles(model, model.own_end, start))
    if definition:
        return _from_definition(definition, declared, beside, model.own_end)
    converted = convert(schema.ModelProto.FromString(model.model))
    return _from_definition(converted, declared, path, model.own_end)


def _read_definition(path: Path) -> dict[str, Any]:
    try:
        definition = json.loads(read_text(path))
        if not isinstance(definition["model"], dict):
            raise TypeError("it has no model")
        for token in definition.setdefault("added_tokens", []):
            int(token["id"]), token["content"]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"{path} is not a usable tokenizer ({error!r}). Give the whole {JSON_FILE}, or the "
            "folder that holds the tokenizer's files."
        ) from None
    return definition


def _read_pair(folder: Path, declared: Declared) -> dict[str, Any]:
    """GPT-2's older form, which leaves its pipeline and its special tokens unsaid."""
    try:
        model = tokenizers.models.BPE.from_file(*(str(folder / name) for name in _PAIR))
    except Exception as error:  # The library raises nothing narrower.
        raise UserError(f"{' and '.join(_PAIR)} in {folder} are not usable: {error}.") from None
    built, prefix = tokenizers.Tokenizer(model), bool(declared.settings.get("add_prefix_space"))
    if built.token_to_id("Ġ") is None:
        raise UserError(f"{folder / _PAIR[0]} is not a byte-level BPE. Give its {JSON_FILE}.")
    built.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=prefix)
    built.decoder = tokenizers.decoders.ByteLevel()
    special = dict.fromkeys([*declared.special_pieces(), *END_PIECES])
    built.add_special_tokens([piece for piece in special if built.token_to_id(piece) is not None])
    return json.loads(built.to_str())


def _from_definition(
    definition: dict[str, Any], declared: Declared, origin: Path, own_end: int | None = None
) -> Tokenizer:
    listed = definition["added_tokens"]
    known = {token["content"] for token in listed}
    extra = [token for token in declared.added_tokens() if token["content"] not in known]
    listed += extra
    tokenizer = JsonTokenizer(definition, str(origin))
    for token in extra:
        if tokenizer.id_of(token["content"]) != token["id"]:
            raise UserError(
                f"The added token {token['content']} should have id {token['id']}, which does not "
                f"follow the vocabulary of {origin}. Use files that were saved together."
            )
    roles = declared.roles(tokenizer, own_end, added_start(definition))
    if roles.template or roles.adds_start:
        # Transformers makes special whatever the settings name, and templates count on that.
        named = {*map(tokenizer.id_of, declared.special_pieces()), roles.start, roles.end}
        if missing := {one for one in named if one is not None} - tokenizer.special_ids():
            flags = {token["id"]: token for token in listed}
            for number in missing:
                flags.setdefault(number, added_token(number, tokenizer.piece(number)))
                flags[number]["special"] = True
            definition["added_tokens"] = [flags[number] for number in sorted(flags)]
            tokenizer = JsonTokenizer(definition, str(origin))
    return tokenizer.with_roles(roles)
