"""`recipe: modern`: what it gives the keys that a config leaves out.

These values enter the hashes, so once released they never change. Better ones get a new name.
"""

from collections.abc import Mapping
from typing import Any

from fugaku_llm.config.merging import merge
from fugaku_llm.config.run import Settings

_TUNED_WIDTH, _TUNED_BATCH_TOKENS = 256, 2048
_CONTINUING_LR = 3e-4
_ADAMW_SHARE = 0.25

Defaults = dict[str, dict[str, Any]]


def choices(config: Mapping[str, Any]) -> Defaults:
    """Those that decide which other keys are valid, and so must come before validation."""
    model = config["model"] if isinstance(config.get("model"), Mapping) else {}
    defaults: Defaults = {
        "corpus": {"heldout_apart": True, "heldout_passages": True},
        "train": {"schedule": "wsd", "precision": "auto"},
    }
    if not model.get("init_from"):
        untied = {} if model.get("family") == "gpt2" else {"tie_embeddings": False}
        init = {} if "init_std" in model else {"init": "fan_in"}
        defaults["model"] = {"family": "qwen3", **untied, **init}
        defaults["train"]["optimizer"] = "muon"
    return defaults


def rates(settings: Settings) -> Defaults:
    """Those that follow the model's width and the batch, and never the run's length."""
    model, train = settings.model, settings.train
    if model.init_from or not (model.hidden and model.heads and model.context):
        return {"train": {"lr": _CONTINUING_LR}}
    width = model.hidden / _TUNED_WIDTH
    batch = train.global_batch * model.context / _TUNED_BATCH_TOKENS
    blocks = 1 if train.optimizer == "muon" else _ADAMW_SHARE
    unit_embedding = model.init == "fan_in" and not model.shape()["tie_embeddings"]
    factors = {"embedding": 32 if unit_embedding else 1, "head": 0.7, "vectors": 1.6}
    if "lr" not in train.model_fields_set:  # The other groups keep their rates under AdamW.
        factors = {group: each / blocks for group, each in factors.items()}
    warmup = {"warmup_steps": max(0, (model.hidden - _TUNED_WIDTH) // 16)}
    grouped = model.family != "gpt2" and model.heads % 2 == 0
    return {
        "model": {"kv_heads": model.heads // 2} if grouped else {},
        "train": {
            "lr": _rounded(0.012 * blocks * width**-0.75 * min(2, batch**0.25)),
            "lr_factors": factors,
            # Narrow models take short runs, in which a long memory lags. Wide ones get the usual.
            "momentum": _rounded(min(0.95, 1 - 0.25 / max(1, width))),
            "betas": [_rounded(min(0.9, 1 - 0.5 / max(1, width))), 0.95],
            **(warmup if train.schedule == "wsd" else {}),
            "decay_share": 0.4,
        },
    }


def under(defaults: Defaults, config: Mapping[str, Any]) -> dict[str, Any]:
    """A key that the config leaves empty gets the default too."""
    config = dict(config)
    for name, section in defaults.items():
        if isinstance(given := config.get(name), Mapping):
            config[name] = {k: v for k, v in given.items() if v is not None or k not in section}
    return merge(defaults, config)


def as_config(settings: Settings) -> dict[str, Any]:
    """Few keys that load as the same settings. A recipe would refill those at their defaults."""
    whole, config = (settings.model_dump(mode="json", exclude_defaults=x) for x in (False, True))
    if settings.recipe == "modern":
        unset = (
            {"decay_share"}
            if {"decay_steps", "decay_tokens"} & config.get("train", {}).keys()
            else set()
        )
        for defaults in (choices(config), rates(settings)):
            for name, section in defaults.items():
                kept = (key for key in section if whole[name][key] is not None and key not in unset)
                config[name] = config.get(name, {}) | {key: whole[name][key] for key in kept}
    return config


def _rounded(value: float) -> float:
    """A power's last bits may differ between machines, and a hash must not."""
    return float(f"{value:.3g}")
