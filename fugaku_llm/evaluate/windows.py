"""What is asked of a model: how likely it finds the end of a sequence of tokens."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor


class Window(NamedTuple):
    ids: tuple[int, ...]
    scored: int
    """How many of the last ids count."""

    @property
    def prompt(self) -> tuple[int, ...]:
        return self.ids[: -self.scored]


class Chances(NamedTuple):
    """Of a window's scored tokens."""

    logs: Tensor
    greedy: bool
    """Whether each was the likeliest."""


def shared_length(prompt: Sequence[int], wholes: Sequence[Sequence[int]]) -> int:
    """Where scoring starts, given the ids of a prompt alone and with each of its choices.

    A choice may merge with the prompt's last token. All are then scored from before that token,
    so that they stay comparable and none is left without a token.
    """
    columns = zip(prompt, *(whole[:-1] for whole in wholes), strict=False)
    length = 0
    for length, column in enumerate(columns, 1):
        if len(set(column)) > 1:
            return length - 1
    return length


def windows_of(ids: Sequence[int], start: int, context: int) -> list[Window]:
    """Score each token from `start` on once, after as many of the tokens before it as fit."""
    windows = []
    for first in range(start, len(ids), context):
        end = min(first + context, len(ids))
        windows.append(Window(tuple(ids[max(0, end - context - 1) : end]), end - first))
    return windows
