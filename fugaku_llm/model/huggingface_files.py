"""A GPT-2's files, in a folder or on the Hub: which are needed, and whether we can train it."""

import json
from pathlib import Path

from fugaku_llm.errors import UserError
from fugaku_llm.model.architecture import Architecture
from fugaku_llm.progress import log

_SMALL_FILES = ["config.json", "tokenizer*", "special_tokens_map.json", "vocab.json", "merges.txt"]
_WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")
_REQUIRED = {
    "layer_norm_epsilon": 1e-5,
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "add_cross_attention": False,
    "tie_word_embeddings": True,
}
_TANH_GELUS = ("gelu_new", "gelu_fast", "gelu_pytorch_tanh")


def problem(message: str) -> UserError:
    return UserError(f"model.init_from: {message}")


def read_architecture(folder: Path) -> Architecture:
    path = folder / "config.json"
    try:
        config = json.loads(path.read_bytes())
        if config.get("model_type") != "gpt2":
            raise problem(f"{path} describes a {config.get('model_type')} model, not a GPT-2.")
        architecture = Architecture(
            layers=config["n_layer"],
            hidden=config["n_embd"],
            heads=config["n_head"],
            context=config["n_positions"],
            vocab_size=config["vocab_size"],
        )
    except (OSError, ValueError, KeyError, AttributeError) as error:
        raise problem(f"{path} is not a GPT-2's config ({error!r}).") from None
    for key, value in (_REQUIRED | {"n_inner": 4 * architecture.hidden}).items():
        if config.get(key) not in (None, value):
            raise problem(f"{path} sets {key} to {config[key]}; only {value} is supported.")
    activation = config.get("activation_function", "gelu_new")
    if activation == "gelu":
        # Megatron's converter writes this for models, Fugaku-LLM among them, trained with tanh.
        log.warning("%s asks for the exact GELU. Training uses its tanh approximation.", path)
    elif activation not in _TANH_GELUS:
        raise problem(f"{path} uses the activation {activation}; only GELU is supported.")
    return architecture


def model_files(folder: Path) -> list[Path]:
    weights = next(filter(None, (sorted(folder.glob(kind)) for kind in _WEIGHT_FILES)), None)
    if not weights:
        raise problem(f"{folder} holds no {' or '.join(_WEIGHT_FILES)}.")
    small = [file for name in _SMALL_FILES for file in sorted(folder.glob(name)) if file.is_file()]
    return [*weights, *small]


def download(name: str, folder: Path) -> str:
    from huggingface_hub import HfApi, snapshot_download

    repository, _, revision = name.partition("@")
    try:
        model = HfApi().model_info(repository, revision=revision or None)
        names = [Path(file.rfilename) for file in model.siblings or []]
        safe = any(file.match(_WEIGHT_FILES[0]) and len(file.parts) == 1 for file in names)
        for patterns in (_SMALL_FILES, [_WEIGHT_FILES[0 if safe else 1]]):
            snapshot_download(
                repository, revision=model.sha, allow_patterns=patterns, local_dir=folder
            )
            read_architecture(folder)
    except UserError:
        raise
    except Exception as error:
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise problem(
            f"cannot download {name} ({reason}). Check the name and the network, log in with "
            "`hf auth login` if it is gated, or name a local folder."
        ) from None
    return str(model.sha)
