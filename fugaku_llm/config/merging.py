"""How one config is laid over another."""

from collections.abc import Mapping
from typing import Any

from fugaku_llm.config.model import DEFAULT_SHAPE

SYNONYMS = (
    ("steps", "tokens"),
    ("warmup_steps", "warmup_tokens"),
    ("decay_steps", "decay_tokens", "decay_share"),
)
"""Keys of `train` that say the same thing in different ways."""

# Setting the key on the left drops these inherited ones.
_SUPERSEDES = {key: tuple(k for k in keys if k != key) for keys in SYNONYMS for key in keys}
_SUPERSEDES["init_from"] = tuple(DEFAULT_SHAPE)
_OPTIONAL = ("sweep", "instruct", "mt_bench", "judge")


def merge(base: Mapping[str, Any], override: Mapping[str, Any]) -> dict[str, Any]:
    """Mappings merge and lists replace. An empty section changes nothing, unless it is optional."""
    given = [key for key, value in override.items() if value is not None]
    dropped = {old for key in given for old in _SUPERSEDES.get(key, ())}
    merged = {key: value for key, value in base.items() if key not in dropped}
    for key, value in override.items():
        inherited: Any = merged.get(key)
        # Weights are a whole: a source that the later file leaves out must not linger.
        merges = isinstance(inherited, Mapping) and key != "decay_weights"
        if (
            merges
            and isinstance(value, Mapping | None)
            and not (value is None and key in _OPTIONAL)
        ):
            value = merge(inherited, value or {})
        merged[key] = value
    return merged
