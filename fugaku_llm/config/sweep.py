"""`sweep`: from lists of values to one config for each combination."""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import product
from math import prod
from typing import Any

from fugaku_llm.config.base import KeyProblem
from fugaku_llm.config.merging import merge
from fugaku_llm.errors import suggest

# The driver keeps two locks open for each run, and 1,024 open files is a usual limit.
_MOST_RUNS = 256
_SHARED = ("name", "site", "sweep")


def _flattened(given: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, values in given.items():
        if isinstance(values, Mapping) and values:
            yield from _flattened(values, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", values


def swept_values(given: Any) -> dict[str, list[Any]]:
    """By dotted key, whether the config has dots or nests. A key set to null is not swept."""
    if not isinstance(given, Mapping):
        raise KeyProblem("", "expected keys with lists, as in {train.lr: [1e-3, 2e-3]}.")
    swept: dict[str, list[Any]] = {}
    for key, values in _flattened(given):
        if values is None:
            continue
        if not isinstance(values, list) or not values:
            raise KeyProblem(key, f"expected a list of values to try, got {values!r:.60}.")
        if key in swept or key.partition(".")[0] in _SHARED:
            reason = "is given twice" if key in swept else "is the same for all runs of a sweep"
            raise KeyProblem(key, f"this key {reason}. Remove it here.")
        try:
            json.dumps(values, allow_nan=False)
        except (TypeError, ValueError):
            raise KeyProblem(key, "expected finite numbers, text, lists or keys.") from None
        swept[key] = values
    if (runs := prod(map(len, swept.values()))) > _MOST_RUNS:
        raise KeyProblem("", f"this makes {runs:,} runs. Keep to {_MOST_RUNS:,} in one sweep.")
    return swept


def combinations(swept: Mapping[str, list[Any]]) -> Iterator[dict[str, Any]]:
    return (dict(zip(swept, values, strict=True)) for values in product(*swept.values()))


def assigned(config: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """A whole list or section comes before the keys inside it."""
    changed = dict(config)
    for key in sorted(values, key=lambda key: len(path_of(key))):
        try:
            changed = _with(changed, path_of(key), values[key])
        except LookupError as error:
            raise KeyProblem(key, str(error)) from None
    return changed


def path_of(key: str) -> list[str]:
    return re.sub(r"\[(\d+)]", r".\1", key).split(".")


def _item_names(items: list[Any]) -> list[str]:
    return [str(i.get("name", i.get("use")) if isinstance(i, Mapping) else i) for i in items]


def find_item(items: list[Any], path: list[str]) -> tuple[int, list[str]]:
    """The item that a path begins with, by its name or number, and the rest of the path."""
    names = _item_names(items)
    for end in range(len(path), 0, -1):  # A name may hold dots.
        if (name := ".".join(path[:end])) in names:
            return names.index(name), path[end:]
    if path[0].isdecimal() and int(path[0]) < len(items):
        return int(path[0]), path[1:]
    raise LookupError(f"the list has no '{path[0]}'. {suggest(path[0], names)}")


def _with(node: Any, path: list[str], value: Any) -> Any:
    if isinstance(node, list):
        number, rest = find_item(node, path)
        item = node[number]
        if isinstance(item, str):
            item = {"use": item}
        return [*node[:number], _with(item, rest, value) if rest else value, *node[number + 1 :]]
    if node is None and path[0].isdecimal():
        raise LookupError("the config has no such list. Write it out there, or sweep whole lists.")
    if not isinstance(node := {} if node is None else node, Mapping):
        raise LookupError(f"'{path[0]}' stands below a key that holds a plain value.")
    key, *rest = path
    return {**node, key: _with(node.get(key), rest, value)} if rest else merge(node, {key: value})
