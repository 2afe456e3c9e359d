"""The record that flows from readers through the cleaning stages."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class Document:
    """One text. Change it with `dataclasses.replace`."""

    id: str
    text: str
    meta: dict[str, Any] = field(default_factory=dict)
