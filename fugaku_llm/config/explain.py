"""Validation errors in the config's own words."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from fugaku_llm.config.base import KeyProblem

_EXPECTED = {
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "dict_type": "keys and values",
    "finite_number": "a finite number",
    "float_parsing": "a number",
    "float_type": "a number",
    "greater_than": "a number above {gt}",
    "greater_than_equal": "{ge} or more",
    "int_from_float": "a whole number",
    "int_parsing": "a whole number",
    "int_type": "a whole number",
    "less_than": "a number below {lt}",
    "less_than_equal": "{le} or less",
    "list_type": "a list",
    "literal_error": "{expected}",
    "model_type": "keys and values",
    "string_too_short": "some text",
    "string_type": "text (put it in quotes)",
    "too_short": "at least {min_length} item(s)",
    "tuple_type": "a list",
}


def _keys_of(error: ErrorDetails, config: Any) -> list[str | int]:
    """The error's path, without the labels that pydantic adds for the members of a union."""
    keys: list[str | int] = []
    for key in error["loc"]:
        in_mapping = isinstance(config, Mapping) and key in config
        in_list = isinstance(config, list) and isinstance(key, int) and key < len(config)
        if in_mapping or in_list:
            keys.append(key)
            config = config[key]
    if error["type"] == "missing":
        keys.append(error["loc"][-1])
    problem = error.get("ctx", {}).get("error")
    return [*keys, *problem.key.split(".")] if isinstance(problem, KeyProblem) else keys


def _reason(error: ErrorDetails) -> str:
    context = error.get("ctx", {})
    if error["type"] == "missing":
        return "this key is needed. Add it."
    if error["type"] == "value_error":
        return str(context["error"])
    got = "nothing" if error["input"] is None else f"{error['input']!r:.80}"
    if expected := _EXPECTED.get(error["type"]):
        return f"expected {expected.format(**context)}, got {got}."
    return f"{error['msg']} (got {got})."


def explain(error: ValidationError, config: Mapping[str, Any], places: Mapping[tuple, str]) -> str:
    """One line for each wrong key. `places` says in which file and line a key stands."""
    lines: dict[str, str] = {}
    for detail in error.errors():
        keys = _keys_of(detail, config)
        name = "".join(f"[{k}]" if isinstance(k, int) else f".{k}" for k in keys).lstrip(".")
        own, *parents = (tuple(map(str, keys[:end])) for end in range(len(keys), -1, -1))
        # A key at its default stands nowhere, but the one that it conflicts with does.
        rivals = re.findall(r"\b[a-z]+(?:\.[a-z_]+)+", reason := _reason(detail))
        paths = [own, *(tuple(rival.split(".")) for rival in rivals), *parents]
        place = next((f"{places[path]}: " for path in paths if path in places), "")
        lines.setdefault(name, f"{place}{name}: {reason}")
    return "\n".join(lines.values())
