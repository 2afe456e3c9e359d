"""One line of `doctor`'s answer."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    check: str
    verdict: Literal["ok", "warning", "failed", "unchecked"]
    text: str
