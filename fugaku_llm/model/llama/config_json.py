"""Transformers' config.json for the Llama family, whose defaults differ from type to type."""

import re
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fugaku_llm.errors import UserError
from fugaku_llm.model.llama.rope import Rope

SIZES = {
    "layers": "num_hidden_layers",
    "hidden": "hidden_size",
    "heads": "num_attention_heads",
    "mlp": "intermediate_size",
    "context": "max_position_embeddings",
    "vocab_size": "vocab_size",
}
_READ = {
    *SIZES.values(),
    *("model_type", "architectures", "num_key_value_heads", "head_dim", "rms_norm_eps"),
    *("tie_word_embeddings", "attention_bias", "mlp_bias", "rope_parameters", "rope_scaling"),
    *("rope_theta", "original_max_position_embeddings", "sliding_window", "use_sliding_window"),
    *("max_window_layers", "layer_types"),
}
_ONLY: dict[str, tuple[Any, ...]] = {
    "hidden_act": ("silu", "swish"),
    "partial_rotary_factor": (1,),
    "is_causal": (True,),
    **dict.fromkeys(("rope_interleaved", "use_mrope", "is_encoder_decoder"), (False,)),
    **dict.fromkeys(("add_cross_attention", "tie_encoder_decoder"), (False,)),
    "pruned_heads": ({},),
}
# About saving, generating or an earlier training. None changes what the weights compute.
_HARMLESS = re.compile(
    r"_.*|.*_(version|token_id|dropout|penalty)|(output|return|unsloth|tokenizer)_.*|(torch_)?dtype"
    r"|use_cache|initializer_range|pretraining_tp|is_llama_config|is_decoder|transformers\.js_config"
    r"|(max|min)_(new_tokens|length|sequence_length)|do_sample|temperature|top_[kp]|typical_p"
    r"|num_(beams|beam_groups|return_sequences)|early_stopping|.*no_repeat_ngram_size"
    r"|remove_invalid_values|torchscript|tf_legacy_loss|use_bfloat16|chunk_size_feed_forward"
    r"|id2label|label2id|label_smoothing|gradient_checkpointing|model_name|attn_implementation"
)
_LAYER_TYPES = {"full_attention", "sliding_attention"}
_NEEDED_FOR_SCALING = {
    "linear": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor"),
}


def _refuse_the_unknown(config: dict[str, Any], path: Path, class_name: str) -> None:
    for kind in config.get("architectures") or []:
        if kind.lower() != class_name.lower():
            raise UserError(f"{path} names the architecture {kind}, not {class_name}.")
    for key, value in config.items():
        if value is None or key in _READ or _HARMLESS.fullmatch(key):
            continue
        if key not in _ONLY:
            raise UserError(
                f"{path} sets {key}, which we cannot honour. If it does not change what the model "
                "computes, remove it from a local copy of that file."
            )
        if value not in _ONLY[key]:
            raise UserError(f"{path} sets {key} to {value}; only {_ONLY[key][0]} is supported.")


def _rope(config: dict[str, Any], path: Path) -> Rope:
    key = "rope_scaling" if config.get("rope_scaling") else "rope_parameters"
    given = {name: value for name, value in (config.get(key) or {}).items() if value is not None}
    kind = given.setdefault("rope_type", given.pop("type", "default"))
    given.setdefault("rope_theta", config.get("rope_theta") or 10_000.0)
    if given.get("partial_rotary_factor") == 1:
        del given["partial_rotary_factor"]
    if kind in ("llama3", "yarn"):
        length, context = "original_max_position_embeddings", config["max_position_embeddings"]
        given[length] = config.get(length) or given.get(length, context)
        if kind == "yarn":
            given.setdefault("factor", context / given[length])
    for name in _NEEDED_FOR_SCALING.get(kind, ()):
        if name not in given:
            raise UserError(f"{path} lacks {key}.{name}, which {kind} scaling needs.")
    try:
        return Rope.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        raise UserError(
            f"{path} sets {key}.{first['loc'][0]} to {first['input']}, which we cannot honour. "
            "Positions may be unscaled, or scaled by linear, llama3 or yarn."
        ) from None


def _windows(config: dict[str, Any], path: Path) -> dict[str, Any]:
    family, layers = config["model_type"], range(config["num_hidden_layers"])
    window, kinds = config.get("sliding_window", 4096), config.get("layer_types")
    if family == "llama":
        if config.get("sliding_window") and config.get("use_sliding_window") is not False:
            raise UserError(f"{path} sets sliding_window, which only mistral and qwen models have.")
        return {}
    known = kinds and len(kinds) == len(layers) and {*kinds} <= _LAYER_TYPES
    if kinds and (family == "mistral" or not known):
        raise UserError(f"{path} sets layer_types in a way that we cannot honour.")
    if family == "mistral":
        return {"sliding_window": window}
    first = config.get("max_window_layers", 28)
    full = tuple(n for n in layers if (kinds[n] == "full_attention" if kinds else n < first))
    if not (config.get("use_sliding_window") and window) or len(full) == len(layers):
        return {}
    return {"sliding_window": window, "full_layers": full}


def fields_of(config: dict[str, Any], path: Path, class_name: str) -> dict[str, Any]:
    _refuse_the_unknown(config, path, class_name)
    family, fields = config["model_type"], {ours: config[theirs] for ours, theirs in SIZES.items()}
    if not all(type(size) is int and size > 0 for size in fields.values()):
        raise ValueError(f"{', '.join(SIZES.values())} must be whole numbers above 0")
    biases = {"llama": ("attention_bias", "mlp_bias"), "qwen3": ("attention_bias",)}.get(family, ())
    for key in ("attention_bias", "mlp_bias"):
        # Qwen2 always has those of the queries, keys and values.
        if config.get(key) and key not in biases and (family, key) != ("qwen2", "attention_bias"):
            raise UserError(f"{path} sets {key}, which a {family} model does not have.")
    kv_heads = config.get("num_key_value_heads", {"llama": None, "mistral": 8}.get(family, 32))
    usual_size = 128 if family == "qwen3" else fields["hidden"] // fields["heads"]
    return fields | {
        "kv_heads": kv_heads or fields["heads"],
        "head_size": config.get("head_dim") or usual_size,
        "tie_embeddings": bool(config.get("tie_word_embeddings")),
        "norm_eps": config.get("rms_norm_eps", 1e-6),
        "rope": _rope(config, path),
        **{key: bool(config.get(key)) for key in biases},
        **_windows(config, path),
    }
