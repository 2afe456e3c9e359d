"""A model's files, in a folder or on the Hub: which are needed, and whether we can train it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fugaku_llm.errors import UserError
from fugaku_llm.model.architecture import Architecture
from fugaku_llm.model.families import FAMILIES
from fugaku_llm.network.hub import downloading, hub
from fugaku_llm.store import fingerprint_files
from fugaku_llm.tokenizer.load import TOKENIZER_FILES
from fugaku_llm.tokenizer.supplied import beyond_one_file

_NAMING_FILES = ("config.json", "tokenizer*", "special_tokens_map.json", "vocab.json", "merges.txt")
_WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")


def problem(message: str) -> UserError:
    return UserError(f"model.init_from: {message}")


def read_architecture(folder: Path) -> Architecture:
    path = folder / "config.json"
    try:
        config = json.loads(path.read_bytes())
        if (family := config.get("model_type")) not in FAMILIES:
            known = " or ".join(each.title for each in FAMILIES.values())
            raise UserError(f"{path} describes a {family} model, not a {known}.")
        return FAMILIES[family].from_config(config, path)
    except UserError as error:
        raise problem(str(error)) from None
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise problem(f"{path} is not a model's config ({error!r}).") from None


def model_files(folder: Path, small_files: Sequence[str] = TOKENIZER_FILES) -> list[Path]:
    weights = next(filter(None, (sorted(folder.glob(kind)) for kind in _WEIGHT_FILES)), None)
    if not weights:
        raise problem(f"{folder} holds no {' or '.join(_WEIGHT_FILES)}.")
    small = {file for name in small_files for file in folder.glob(name) if file.is_file()}
    return [*weights, *sorted(small)]


def folder_identity(folder: Path) -> dict[str, Any]:
    """What names a model in a hash. Its other files count only through the tokenizer they give."""
    files = model_files(folder, _NAMING_FILES)
    digests = dict(zip((file.name for file in files), fingerprint_files(files), strict=True))
    return {"files": digests, "tokenizer": beyond_one_file(folder)}


def download(name: str, folder: Path) -> str:
    from huggingface_hub import snapshot_download

    repository, _, revision = name.partition("@")
    with downloading("model.init_from", name):
        model = hub().model_info(repository, revision=revision or None)
        names = [Path(file.rfilename) for file in model.siblings or []]
        safe = any(file.match(_WEIGHT_FILES[0]) and len(file.parts) == 1 for file in names)
        for patterns in (list(TOKENIZER_FILES), [_WEIGHT_FILES[0 if safe else 1]]):
            snapshot_download(
                repository, revision=model.sha, allow_patterns=patterns, local_dir=folder
            )
            read_architecture(folder)
    return str(model.sha)
