"""The one kind of failure that is shown without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """Something the user can mend. The message names the file, line or key, and the fix."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or else all of them."""
    known = sorted(choices)
    if nearest := get_close_matches(word, known, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(known)}."
