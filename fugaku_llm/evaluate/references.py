"""Other people's models, scored beside ours: finding them, fetching them and checking them."""

import json
import re
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from fugaku_llm.config.evaluate import ReferenceSettings
from fugaku_llm.errors import UserError
from fugaku_llm.evaluate.plan import ScoredModel
from fugaku_llm.network.hub import downloading, hub
from fugaku_llm.store import Artifact, fingerprint_files

_VERSION = 1
_SMALL_FILES = ("*.json", "*.txt", "*.model", "*.tiktoken")
_WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")
# Models that also read images have the last ending.
_DECODERS = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")


def _problem(reference: ReferenceSettings, message: str) -> UserError:
    return UserError(f"evaluate.references: {reference.model} {message}")


def _needed(reference: ReferenceSettings, names: list[str]) -> tuple[list[str], list[str]]:
    """Of a model's files, the small ones and one copy of the weights."""

    def matching(*patterns: str) -> list[str]:
        return sorted(n for n in names if "/" not in n and any(fnmatchcase(n, p) for p in patterns))

    weights = next(filter(None, map(matching, _WEIGHT_FILES)), None)
    if not weights or "config.json" not in names:
        raise _problem(reference, f"needs a config.json and {' or '.join(_WEIGHT_FILES)}.")
    return matching(*_SMALL_FILES, *["*.py"] * reference.trust_code), weights


def weight_bytes(model: ScoredModel) -> int:
    """What a reference's weights take in fp32. 0 until it is here."""
    files = next(filter(None, (list(model.folder.glob(each)) for each in _WEIGHT_FILES)), [])
    stored = sum(file.stat().st_size for file in files)
    with suppress(OSError, ValueError):
        config = json.loads((model.folder / "config.json").read_bytes())
        return stored * (1 + ("16" in str(config.get("dtype") or config.get("torch_dtype"))))
    return stored


def plan_reference(reference: ReferenceSettings) -> ScoredModel:
    """Offline. A name on the Hub stands for the commit that its first download finds."""
    folder = Path(reference.model).expanduser()
    if folder.is_dir():
        small, weights = _needed(reference, [f.name for f in folder.iterdir() if f.is_file()])
        digests = fingerprint_files([folder / name for name in small + weights])
        artifact = Artifact.of("reference", _VERSION, files=digests)
        return ScoredModel(
            name=reference.label, artifact=artifact, reference=reference, local=folder
        )
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*(@[\w./-]+)?", reference.model):
        raise _problem(reference, "is neither a folder nor a name such as openai-community/gpt2.")
    artifact = Artifact.of("reference", _VERSION, hub=reference.identity(without=("name",)))
    return ScoredModel(name=reference.label, artifact=artifact, reference=reference)


def _check(reference: ReferenceSettings, folder: Path) -> None:
    """Refuse now what would fail, or give meaningless scores, after hours of training."""
    from transformers import AutoConfig, AutoTokenizer

    options = {"local_files_only": True, "trust_remote_code": reference.trust_code}
    try:
        config = AutoConfig.from_pretrained(folder, **options)
        AutoTokenizer.from_pretrained(folder, **options)
    except Exception as error:  # Transformers raises many kinds.
        if "trust_remote_code" in str(error):
            advice = "comes with code of its own. If you trust it, set `trust_code: true`."
            raise _problem(reference, advice) from None
        raise _problem(reference, f"cannot be loaded: {str(error)[:500]}") from None
    kinds = json.loads((folder / "config.json").read_bytes()).get("architectures") or []
    if config.is_encoder_decoder or not all(kind.endswith(_DECODERS) for kind in kinds):
        raise _problem(reference, f"is a {config.model_type}, not a causal language model.")


def _download(reference: ReferenceSettings, folder: Path) -> str:
    from huggingface_hub import snapshot_download

    name, _, revision = reference.model.partition("@")
    with downloading("evaluate.references", reference.model):
        model = hub().model_info(name, revision=revision or None)
        small, weights = _needed(reference, [file.rfilename for file in model.siblings or []])
        snapshot_download(name, revision=model.sha, allow_patterns=small, local_dir=folder)
        _check(reference, folder)
        snapshot_download(name, revision=model.sha, allow_patterns=weights, local_dir=folder)
    return str(model.sha)


def fetch_reference(model: ScoredModel) -> None:
    assert model.reference
    model.artifact.path.mkdir(parents=True, exist_ok=True)
    revision = None
    if model.local:
        _check(model.reference, model.local)
    else:
        revision = _download(model.reference, model.artifact.path)
    model.artifact.finish(revision=revision)
