"""Tokenizers from elsewhere: those that `tokenizer.path` and `model.init_from` name."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fugaku_llm.errors import UserError
from fugaku_llm.network.hub import downloading, hub
from fugaku_llm.store import RESULTS, STORE, Artifact
from fugaku_llm.tokenizer.base import Tokenizer
from fugaku_llm.tokenizer.convert import NEVER, without_cuts
from fugaku_llm.tokenizer.json_file import JSON_FILE, JsonTokenizer
from fugaku_llm.tokenizer.load import TOKENIZER_FILES, NoTokenizer, load_tokenizer
from fugaku_llm.tokenizer.model_file import MODEL_FILE, SentencePieceTokenizer

_DOWNLOAD_VERSION = 1


def is_hub_name(given: str) -> bool:
    owner = given.partition("/")[0]
    local = owner in (RESULTS.name, STORE.name) or Path(owner).exists()
    return not local and bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+(@[\w./-]+)?", given))


def download_of(given: str | None) -> Artifact | None:
    """Where `tokenizer.path` is fetched to, if it is a name on the Hub."""
    if not given or given.endswith((".model", ".spm", ".json")) or not is_hub_name(given):
        return None
    return Artifact.of("fetched-tokenizer", _DOWNLOAD_VERSION, hub=given)


def read_supplied(path: Path) -> Tokenizer:
    """As `load_tokenizer`, but no text can spell a special token."""
    tokenizer = load_tokenizer(path)
    if not isinstance(tokenizer, JsonTokenizer):
        return tokenizer
    definition = tokenizer.definition()
    # A unigram search finds any piece of its vocabulary, special or not.
    if isinstance(vocabulary := definition["model"].get("vocab"), list):
        for token in tokenizer.special_ids():
            if token < len(vocabulary):
                vocabulary[token][1] = min(vocabulary[token][1], NEVER)
        return tokenizer.redefined(definition)
    return tokenizer


def open_path(given: str) -> Tokenizer | None:
    """The tokenizer of `tokenizer.path`. None for one that has yet to come from the Hub."""
    if (download := download_of(given)) and not download.finished:
        return None
    try:
        return read_supplied(download.path if download else Path(given).expanduser())
    except UserError as problem:
        raise UserError(f"tokenizer.path: {problem}") from None


def as_first_converted(tokenizer: Tokenizer) -> Tokenizer | None:
    """Version 0.2's reading, if that lost user-defined pieces. It goes on naming the tokenizer."""
    if isinstance(tokenizer, JsonTokenizer) and (former := without_cuts(tokenizer.definition())):
        return tokenizer.redefined(former)
    return None


def identity_of(tokenizer: Tokenizer) -> dict[str, Any]:
    """What names a supplied tokenizer in a hash. A bare SentencePiece file is its checksum."""
    bare = isinstance(tokenizer, SentencePieceTokenizer) and tokenizer.is_bare
    return {"supplied": (as_first_converted(tokenizer) or tokenizer).checksum} | (
        {} if bare else {"roles": list(tokenizer.roles)}
    )


def beyond_one_file(folder: Path) -> dict[str, Any] | None:
    """The identity of a model's tokenizer, if its main file and one end token do not give it.

    Release 0.2 read no more than those. Where that was all there is, a model keeps its hash.
    """
    try:
        tokenizer = read_supplied(folder)
    except NoTokenizer:
        return None
    except UserError as problem:
        raise UserError(f"model.init_from: {problem}") from None
    roles = tokenizer.roles
    if (folder / MODEL_FILE).exists():
        same = isinstance(tokenizer, SentencePieceTokenizer) and roles.end == tokenizer.own_end
    else:
        same = isinstance(tokenizer, JsonTokenizer) and tokenizer.is_in(folder / JSON_FILE)
    if same and not (roles.adds_start or roles.other_ends or roles.template):
        return None
    return identity_of(tokenizer)


def fetch_tokenizer(given: str, target: Artifact) -> None:
    from huggingface_hub import snapshot_download

    name, _, revision = given.partition("@")
    with downloading("tokenizer.path", given):
        commit = hub().model_info(name, revision=revision or None).sha
        files = list(TOKENIZER_FILES)
        snapshot_download(name, revision=commit, allow_patterns=files, local_dir=target.path)
    with named_as(target.path, "tokenizer.path", given):
        load_tokenizer(target.path)
    target.finish(revision=commit)


@contextmanager
def named_as(folder: Path, key: str, given: str) -> Iterator[None]:
    """Errors about a copy in the store name what the user gave."""
    try:
        yield
    except UserError as problem:
        raise UserError(f"{key}: {str(problem).replace(str(folder), given)}") from None
