"""Byte-pair encoding's training, continued on text that an existing tokenizer has cut."""

import heapq
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

_GAP = -1
_LEAST_COUNT = 2

Pair = tuple[int, int]


class Joiner:
    """The text is a linked list, so a join costs only as much as its pair occurs."""

    def __init__(
        self,
        words: Iterable[Sequence[int]],
        texts: Sequence[bytes | None],
        admits: Callable[[bytes], bool],
    ) -> None:
        """`texts` has each id's bytes, or None for one that joins nothing."""
        self.texts, self._admits, self._known = list(texts), admits, set(texts)
        self._tokens = array("i", [_GAP])
        for word in words:
            self._tokens.extend(word)
            self._tokens.append(_GAP)
        size = len(self._tokens)
        self._before, self._after = array("i", range(-1, size - 1)), array("i", range(1, size + 1))
        self._counts = Counter[Pair]()
        self._places: dict[Pair, array[int] | None] = {}
        self._unranked: list[Pair] = []
        for place in range(size - 1):
            self._note(place)

    def _text_of(self, pair: Pair) -> bytes | None:
        left, right = (None if token == _GAP else self.texts[token] for token in pair)
        return left + right if left and right else None

    def _note(self, place: int) -> None:
        pair = self._tokens[place], self._tokens[self._after[place]]
        if pair not in self._places:
            if (text := self._text_of(pair)) and self._admits(text):
                self._places[pair] = array("i")
                self._unranked.append(pair)
            else:
                self._places[pair] = None
        if (places := self._places[pair]) is not None:
            places.append(place)
            self._counts[pair] += 1

    def _join(self, pair: Pair, new: int) -> None:
        tokens, before, after = self._tokens, self._before, self._after
        for place in self._places[pair] or ():
            second = after[place]
            if (tokens[place], tokens[second]) != pair:
                continue
            previous, following = before[place], after[second]
            self._counts[tokens[previous], pair[0]] -= 1
            self._counts[pair[1], tokens[following]] -= 1
            tokens[place], tokens[second] = new, _GAP
            after[place], before[following] = following, place
            self._note(previous)
            self._note(place)
        self._places[pair] = None

    def joins(self) -> Iterator[Pair]:
        """The commonest pair that makes a new piece, again and again. Each takes the next id."""
        heap: list[tuple[int, Pair]] = []
        while heap or self._unranked:
            # A pair's count only falls once the join that made its newer half is over.
            while self._unranked:
                pair = self._unranked.pop()
                heapq.heappush(heap, (-self._counts[pair], pair))
            ranked, pair = heapq.heappop(heap)
            count, text = self._counts[pair], self._text_of(pair)
            if count < _LEAST_COUNT or text in self._known:
                continue
            if count < -ranked:
                heapq.heappush(heap, (-count, pair))
                continue
            self.texts.append(text)
            self._known.add(text)
            self._join(pair, len(self.texts) - 1)
            yield pair

    def token_counts(self) -> Counter[int]:
        return Counter(token for token in self._tokens if token != _GAP)
