"""YAML 1.1 reads 000042 as 34, 1.10 as 1.1 and 1:30 as 90. Here they stay as they were typed.

A key that takes a number reads such text in decimal, so only the schema decides what is a number.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml

_NUMBERS = ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float")
_OCTAL_OR_SIXTIES = re.compile(r"^[-+]?0[0-9_]+$|:")


def keep_spelling(node: yaml.Node, *, free_form: bool = False) -> Iterator[yaml.Node]:
    """Make text of every number that would not print as it was typed.

    Options for a user's own code have no schema, so their numbers stay. Yields the doubtful ones.
    """
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            # In a sweep, keys are dotted, and lists of stages stand in a list.
            *above, last = str(key.value).split(".")
            free = free_form or "options" in (*above, last) or "stages" in above
            for child in _items(value) if last == "stages" else [value]:
                own_stage = last == "stages" and _is_users_stage(child)
                yield from keep_spelling(child, free_form=free or own_stage)
    elif isinstance(node, yaml.SequenceNode):
        for child in node.value:
            yield from keep_spelling(child, free_form=free_form)
    elif node.tag in _NUMBERS:
        if not free_form and str(yaml.safe_load(node.value)) != node.value:
            node.tag = "tag:yaml.org,2002:str"
        elif _OCTAL_OR_SIXTIES.search(node.value):
            yield node


def _items(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.SequenceNode):
        return [item for child in node.value for item in _items(child)]
    return [node]


def _is_users_stage(node: yaml.Node) -> bool:
    pairs = node.value if isinstance(node, yaml.MappingNode) else []
    return any(key.value == "use" and ":" in value.value for key, value in pairs)


def leaves(node: Any, path: tuple = ()) -> Iterator[tuple[tuple, Any]]:
    if isinstance(node, dict | list):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from leaves(child, (*path, key))
    else:
        yield path, node


def respelt(node: Any, spellings: dict[tuple, Any], path: tuple = ()) -> Any:
    """A copy in which each number that `spellings` has, by its path and value, is as typed."""
    if isinstance(node, dict):
        return {key: respelt(child, spellings, (*path, key)) for key, child in node.items()}
    if isinstance(node, list):
        return [respelt(child, spellings, (*path, n)) for n, child in enumerate(node)]
    return spellings.get((path, node), node) if type(node) in (int, float) else node
