"""The scaling law L = E + A / N^α + B / D^β (Hoffmann et al., 2022), published or fitted."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import ValidationError

from fugaku_llm.config.base import Record
from fugaku_llm.errors import UserError
from fugaku_llm.model.architecture import Architecture
from fugaku_llm.store import read_json

FIT_FILE = "scaling.json"
_FEWEST_EACH, _FEWEST_POINTS = 3, 8
_EXPONENTS = 0.02, 2.0
_HUBER_DELTA = 1e-3
_STARTS, _RESAMPLES = 5, 200


class Law(NamedTuple):
    E: float
    A: float
    B: float
    alpha: float
    beta: float

    def loss(self, parameters: Any, tokens: Any) -> Any:
        return self.E + self.A / parameters**self.alpha + self.B / tokens**self.beta


PUBLISHED = Law(1.817, 482.0, 2085.0, 0.348, 0.366)
"""Besiroglu et al.'s (2024) refit of Chinchilla's runs. Its N counts all parameters."""


class Point(NamedTuple):
    parameters: int
    tokens: int
    loss: float


class NoLaw(Exception):
    """Why these runs cannot be fitted."""


def weights_in_products(model: Architecture) -> int:
    """A fit's N: the blocks and the output layer. Looking up an embedding costs nothing."""
    return (model.flop_per_token - model.layers * model.attention_flop_per_token) // 6


class Fit(Record):
    law: Law
    resampled: list[Law]
    """Fits to other losses that the scatter of these makes as likely."""
    points: list[Point]
    predicted: float
    """The loss of the largest run, by a fit to the others."""
    vocab_size: int
    counts: Literal["blocks and output layer"] = "blocks and output layer"

    @property
    def largest(self) -> Point:
        return max(self.points, key=lambda point: point.parameters * point.tokens)

    @property
    def error(self) -> float:
        return self.predicted / self.largest.loss - 1

    def intervals(self) -> dict[str, tuple[float, float]]:
        """Of 90%, for each constant."""
        lows, highs = np.quantile(self.resampled, [0.05, 0.95], axis=0).tolist()
        return dict(zip(Law._fields, zip(lows, highs, strict=True), strict=True))

    def band(self, parameters: Any, tokens: Any) -> Any:
        losses = [law.loss(parameters, tokens) for law in self.resampled]
        return np.quantile(losses, [0.05, 0.95], axis=0)

    @classmethod
    def of(cls, points: Sequence[Point], vocab_size: int) -> Self:
        sizes, lengths, losses = np.array(points, float).T
        counts = len(set(sizes)), len(set(lengths))
        if min(counts) < _FEWEST_EACH or len(points) < _FEWEST_POINTS:
            raise NoLaw(
                f"Its five constants need {_FEWEST_POINTS} runs, over at least three sizes and "
                f"three lengths. Here are {len(points)}, over {counts[0]} and {counts[1]}."
            )
        law = _fit(sizes, lengths, losses)
        fitted, freedom = law.loss(sizes, lengths), len(points) - len(law)
        # Never less than a seed would move a loss, however well five constants fit nine points.
        scatter = max(np.sqrt((np.log(losses / fitted) ** 2).sum() / freedom), _HUBER_DELTA)
        spans = [np.ptp(law.loss(sizes, lengths.max())), np.ptp(law.loss(sizes.max(), lengths))]
        for span, what in zip(spans, ("size", "length"), strict=True):
            if span < 2 * scatter * losses.mean():
                raise NoLaw(f"The loss does not fall with {what} by more than these runs scatter.")
        random, trunks = np.random.default_rng(0), np.unique(sizes, return_inverse=True)[1]
        resampled = []
        for _ in range(_RESAMPLES):
            # The runs of one size share their first steps, and so a part of their luck.
            noise = random.normal(size=len(points)) + random.normal(size=counts[0])[trunks]
            # A scatter taken from so few runs is itself uncertain.
            noise /= np.sqrt(random.chisquare(freedom) / freedom)
            resampled.append(_fit(sizes, lengths, fitted * np.exp(scatter * noise), near=law))
        others = np.arange(len(points)) != (last := (sizes * lengths).argmax())
        rest = _fit(sizes[others], lengths[others], losses[others])
        predicted = rest.loss(sizes[last], lengths[last])
        return cls(
            law=law,
            resampled=resampled,
            points=list(points),
            predicted=predicted,
            vocab_size=vocab_size,
        )

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate(read_json(path))
        except (OSError, ValidationError):
            raise UserError(
                f"{path} is not the {FIT_FILE} of a sweep over sizes and lengths."
            ) from None


def _fit(sizes: Any, lengths: Any, losses: Any, near: Law | None = None) -> Law:
    """Huber's loss on the logarithms, from the best of a grid of exponents."""
    from scipy.optimize import least_squares, nnls

    # In units of the smallest run, all five constants are near 1.
    n0, d0 = sizes.min(), lengths.min()
    n, d = sizes / n0, lengths / d0

    def linear_part(alpha: float, beta: float) -> tuple[float, list[float]]:
        terms = np.stack([np.ones_like(n), n**-alpha, d**-beta], 1) / losses[:, None]
        constants, misfit = nnls(terms, np.ones_like(n))
        return misfit, [*constants.clip(min=1e-6), alpha, beta]

    grid = [(near.alpha, near.beta)] if near else product(np.geomspace(0.05, 1.5, 12), repeat=2)
    tries = [
        least_squares(
            lambda constants: np.log(Law(*constants).loss(n, d) / losses),
            start,
            bounds=([0, 0, 0, *[_EXPONENTS[0]] * 2], [*[np.inf] * 3, *[_EXPONENTS[1]] * 2]),
            loss="huber",
            f_scale=_HUBER_DELTA,
        )
        for _, start in sorted(linear_part(*exponents) for exponents in grid)[:_STARTS]
    ]
    e, a, b, alpha, beta = min(tries, key=lambda each: each.cost).x.tolist()
    return Law(e, float(a * n0**alpha), float(b * d0**beta), alpha, beta)
