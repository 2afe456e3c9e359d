"""Collectives as data: who sends which elements to whom, round by round.

The executor, the network model and the property tests all read `Schedule.steps`. It takes an
array of members and answers with arrays, so a rank builds only its own part, while the model
builds thousands of parts at once.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, pairwise, zip_longest
from typing import Literal, NamedTuple

import numpy as np

from fugaku_llm.collectives.topology import Grid
from fugaku_llm.collectives.torus import Integers

Collective = Literal["all_reduce", "reduce_scatter", "all_gather", "broadcast"]
Algorithm = Literal["torus", "ring", "plain-ring", "halving", "doubling"]

ALGORITHMS: dict[Collective, tuple[Algorithm, ...]] = {
    "all_reduce": ("doubling", "halving", "plain-ring", "ring", "torus"),
    "reduce_scatter": ("halving", "plain-ring", "ring", "torus"),
    "all_gather": ("halving", "plain-ring", "ring", "torus"),
    "broadcast": ("doubling", "plain-ring", "ring", "torus"),
}

STREAMS = 2
"""Segments in flight: one travels while the other is being added."""


class Span(NamedTuple):
    """For each member asked about, a peer and a range of elements. Empty ranges do not travel."""

    peer: Integers
    start: Integers
    stop: Integers

    def only(self, wanted: np.ndarray) -> "Span":
        return Span(self.peer, self.start, np.where(wanted, self.stop, self.start))


class Transfer(NamedTuple):
    send: Span
    receive: Span
    reduces: bool
    """Whether what arrives is combined with the member's own elements, or replaces them."""
    own_first: np.ndarray | bool = True
    """The operands' order. Members that both combine must agree on it: max(0, -0) depends on it."""
    lane: int = 0
    """The lanes of a round use different links, and so should use different interfaces."""

    def reversed(self) -> "Transfer":
        """A reduce-scatter played backwards is an all-gather."""
        return Transfer(self.receive, self.send, reduces=False, lane=self.lane)


Round = list[Transfer]


class Course(NamedTuple):
    """The way of one lane through a grid."""

    axes: tuple[int, ...]
    direction: int
    share: float


class Lane(NamedTuple):
    """A range of the buffer that follows one course. It has a piece for each member."""

    start: int
    stop: int
    owners: Integers
    """Who holds each piece after a reduce-scatter, with axes in the order they are crossed."""
    direction: int

    def edge(self, piece: Integers) -> Integers:
        return self.start + (self.stop - self.start) * piece // self.owners.size


def courses(sides: tuple[int, ...], both_ways: bool) -> list[Course]:
    """A lane for each link: every axis is the first of a rotation of the axes, in each direction.

    Shares are such that all links finish the first phase together, as it moves the most.
    """
    directions = (1, -1) if both_ways and max(sides) > 2 else (1,)
    # A ring of two nodes has one link, whichever way it is walked.
    speeds = [min(side - 1, 2) * side / (side - 1) if side > 1 else 1 for side in sides]
    axes = tuple(range(len(sides)))
    return [
        Course(axes[first:] + axes[:first], direction, speed / sum(speeds) / len(directions))
        for first, speed in enumerate(speeds)
        for direction in directions
    ]


@dataclass(frozen=True)
class Schedule:
    collective: Collective
    algorithm: Algorithm
    grid: Grid
    length: int
    """Elements in the whole buffer: for a reduce-scatter or all-gather, of all members."""
    segments: int = 1
    root: int = 0

    def steps(self, members: Integers) -> Iterator[tuple[int, Round]]:
        """Rounds in the order in which they are posted, each with its stream.

        A member finishes a stream's round (sends, receives, then adding) before it posts that
        stream's next. All members follow one order and a send is posted in the same step as its
        receive, so the earliest unfinished step can always finish: nothing deadlocks.
        """
        segments = self._segment_lanes()
        streams = [
            chain.from_iterable(self._rounds(lanes, members) for lanes in segments[first::STREAMS])
            for first in range(STREAMS)
        ]
        for rounds in zip_longest(*streams):
            yield from ((stream, each) for stream, each in enumerate(rounds) if each is not None)

    def lanes(self) -> list[Lane]:
        """The buffer's layout, by which a reduce-scatter or all-gather arranges its pieces."""
        return [lane for lanes in self._segment_lanes() for lane in lanes]

    def _segment_lanes(self) -> list[list[Lane]]:
        if self.algorithm in ("halving", "doubling"):
            ways = [(self.grid.members.ravel(), 1, 1.0)]
        else:
            grid = self.grid if self.algorithm == "torus" else self.grid.as_ring()
            # Members of one node go first, so that each element leaves the node only once.
            ways = [
                (grid.members.transpose(-1, *axes), direction, share)
                for axes, direction, share in courses(grid.sides, self.algorithm != "plain-ring")
            ]
        # Cuts fall on multiples of the group's size, so a lane takes equally of every member.
        size = self.grid.size
        shares = np.cumsum([0.0, *(share for _, _, share in ways * self.segments)])
        cuts = [round(share / self.segments * (self.length // size)) * size for share in shares]
        cuts[-1] = self.length
        lanes = [
            Lane(start, stop, owners, direction)
            for (start, stop), (owners, direction, _) in zip(
                pairwise(cuts), ways * self.segments, strict=True
            )
        ]
        return [lanes[first : first + len(ways)] for first in range(0, len(lanes), len(ways))]

    def _rounds(self, lanes: list[Lane], members: Integers) -> Iterator[Round]:
        if self.algorithm == "doubling":
            if self.collective == "broadcast":
                yield from _binomial_tree(lanes[0], members, self.root)
            else:
                yield from _recursive_doubling(lanes[0], members)
            return
        scatter = _halving if self.algorithm == "halving" else _bucket_rings
        if self.collective == "broadcast":
            yield from _bucket_rings(lanes, members, backwards=False, root=self.root)
            for transfers in _bucket_rings(lanes, members, backwards=True):
                yield [_sparing(self.root, members, each.reversed()) for each in transfers]
            return
        if self.collective != "all_gather":
            yield from scatter(lanes, members, backwards=False)
        if self.collective != "reduce_scatter":
            for transfers in scatter(lanes, members, backwards=True):
                yield [each.reversed() for each in transfers]


def _places(lane: Lane, members: Integers | int) -> Integers:
    """The piece that each member owns."""
    places = np.empty(lane.owners.size, np.int64)
    places[lane.owners.ravel()] = np.arange(lane.owners.size)
    return places[members]


def _sparing(root: int, members: Integers, transfer: Transfer) -> Transfer:
    """The root of a broadcast needs nothing, and its buffer stays unwritten."""
    send, receive = transfer.send, transfer.receive
    return transfer._replace(
        send=send.only(send.peer != root), receive=receive.only(members != root)
    )


class _Ring:
    """One lane's reduce-scatter round one axis. With a root, only the root's data: a scatter."""

    def __init__(self, lane: Lane, phase: int, members: Integers, root: int | None) -> None:
        self.lane = lane
        self.side = side = lane.owners.shape[phase]
        self.pieces = pieces = math.prod(lane.owners.shape[phase + 1 :])
        places = _places(lane, members)
        self.position = position = places // pieces % side
        self.first_piece = places - places % (pieces * side)
        self.next, self.previous = (
            lane.owners.ravel()[places + ((position + way) % side - position) * pieces]
            for way in (lane.direction, -lane.direction)
        )
        self.hops_from_root = None
        if root is not None:
            origin = _places(lane, root)
            hops = (position - origin // pieces) * lane.direction % side
            self.hops_from_root = np.where(places % pieces == origin % pieces, hops, side + 1)

    def transfers(self, turn: int, turns: int) -> Iterator[Transfer]:
        """This ring's side - 1 chunks, spread evenly over as many turns as the longest ring takes.

        Otherwise a short ring's large chunks would hold up a long ring's small ones.
        """
        begin, end = turn * (self.side - 1), (turn + 1) * (self.side - 1)
        for step in range(begin // turns, -(-end // turns)):
            part = max(begin - step * turns, 0), min(end - step * turns, turns)
            send = self._chunk(self.next, step + 1, part, turns)
            receive = self._chunk(self.previous, step + 2, part, turns)
            if (hops := self.hops_from_root) is None:
                yield Transfer(send, receive, reduces=True)
            else:
                reached = (hops > 0) & (hops <= step + 1)
                yield Transfer(send.only(hops <= step), receive.only(reached), reduces=False)

    def _chunk(self, peer: Integers, behind: int, part: tuple[int, int], turns: int) -> Span:
        chunk = (self.position - self.lane.direction * behind) % self.side
        piece = self.first_piece + chunk * self.pieces
        start = self.lane.edge(piece)
        length = self.lane.edge(piece + self.pieces) - start
        return Span(peer, start + length * part[0] // turns, start + length * part[1] // turns)


def _bucket_rings(
    lanes: list[Lane], members: Integers, backwards: bool, root: int | None = None
) -> Iterator[Round]:
    """Reduce-scatter axis by axis. In each phase the lanes are on different links."""
    order = -1 if backwards else 1
    for phase in range(lanes[0].owners.ndim)[::order]:
        rings = [_Ring(lane, phase, members, root) for lane in lanes]
        turns = max(ring.side for ring in rings) - 1
        for turn in range(turns)[::order]:
            yield [
                transfer._replace(lane=number)
                for number, ring in enumerate(rings)
                for transfer in ring.transfers(turn, turns)
            ]


def halving_distances(size: int) -> list[tuple[int, int]]:
    """For each round of `halving`, how far it sends and how many pieces."""
    rounds = []
    while size > 1:
        rounds.append((size - size // 2, size // 2))
        size -= size // 2
    return rounds


def _halving(lanes: list[Lane], members: Integers, backwards: bool) -> Iterator[Round]:
    """Reduce-scatter in ⌈log₂ size⌉ rounds for any size.

    Each member hands the farther half of the pieces it still holds to the owner of the first.
    """
    (lane,) = lanes
    size, places = lane.owners.size, _places(lane, members)

    def spans(peer: Integers, first: Integers, count: int) -> list[Span]:
        # The pieces may run past the buffer's end, and then travel as two messages.
        inside = Span(peer, lane.edge(first), lane.edge(np.minimum(first + count, size)))
        beyond = lane.edge(np.maximum(first + count - size, 0))
        return [inside, Span(peer, np.full_like(first, lane.start), beyond)]

    for distance, count in halving_distances(size)[:: -1 if backwards else 1]:
        ahead = (places + distance) % size
        sends = spans(lane.owners[ahead], ahead, count)
        receives = spans(lane.owners[(places - distance) % size], places, count)
        yield [Transfer(*pair, reduces=True) for pair in zip(sends, receives, strict=True)]


def _whole(lane: Lane, places: Integers, wanted: np.ndarray) -> Span:
    start = np.full_like(places, lane.start)
    return Span(lane.owners[places % lane.owners.size], start, np.where(wanted, lane.stop, start))


def _recursive_doubling(lane: Lane, members: Integers) -> Iterator[Round]:
    """All-reduce by swapping whole buffers.

    Members beyond a power of two hand theirs to a neighbour first, and get the result last.
    """
    size, places = lane.owners.size, _places(lane, members)
    levels = size.bit_length() - 1
    spare = size - (1 << levels)
    paired = places < 2 * spare
    resting = paired & (places % 2 == 1)
    hand_over = Transfer(
        _whole(lane, places - 1, resting), _whole(lane, places + 1, paired & ~resting), True
    )
    if spare:
        yield [hand_over]
    number = np.where(paired, places // 2, places - spare)
    for level in range(levels):
        partner = number ^ (1 << level)
        swap = _whole(lane, partner + np.minimum(partner, spare), ~resting)
        yield [Transfer(swap, swap, reduces=True, own_first=number < partner)]
    if spare:
        yield [hand_over.reversed()]


def _binomial_tree(lane: Lane, members: Integers, root: int) -> Iterator[Round]:
    """Broadcast, farthest first, so that the busiest rounds go the shortest way."""
    size, places = lane.owners.size, _places(lane, members)
    away = (places - _places(lane, root)) % size
    for level in reversed(range((size - 1).bit_length())):
        distance = 1 << level
        sends = (away % (2 * distance) == 0) & (away + distance < size)
        receives = away % (2 * distance) == distance
        yield [
            Transfer(
                _whole(lane, places + distance, sends),
                _whole(lane, places - distance, receives),
                reduces=False,
            )
        ]
