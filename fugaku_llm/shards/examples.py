"""Conversations as samples for tuning: inputs, and targets that hold the responses alone."""

import bisect
import filecmp
import hashlib
import math
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from fugaku_llm.config.instruct import InstructSettings
from fugaku_llm.corpus.instructions import Instructions
from fugaku_llm.corpus.tally import describe_reasons
from fugaku_llm.errors import UserError
from fugaku_llm.progress import Progress, log, notify
from fugaku_llm.shards.data import HeldOutSet
from fugaku_llm.shards.order import permute
from fugaku_llm.shards.stream import UNSCORED
from fugaku_llm.store import STORE, Artifact, atomic_path, digest_of, sha256_of_file
from fugaku_llm.tokenizer import Tokenizer
from fugaku_llm.tokenizer.chat import encode_lessons, encode_prompt
from fugaku_llm.tokenizer.fugaku_format import Messages
from fugaku_llm.tokenizer.template import UnfitConversation

_TYPE = "<i4"
_TOKENS, _INDEX = "tokens.bin", "index.npz"
_FEWEST_TO_SPLIT = 5
_TOO_LONG = "the prompt fills model.context"
_IGNORING = "To learn records in spite of a field, name it in the source's `ignore_fields`."

Span = tuple[int, int]
"""Where an example starts in the file of (input, target) pairs, and its length."""


def encode_examples(tokenizer: Tokenizer, messages: Messages) -> list[NDArray[np.int32]]:
    """A row of (input, target) for each token. Only responses and their ends are targets."""
    return [
        np.array([inputs, [UNSCORED if target is None else target for target in targets]], _TYPE).T
        for inputs, targets in encode_lessons(tokenizer, messages)
    ]


def pack(spans: Sequence[Span], context: int) -> list[list[Span]]:
    """Best fit, longest first. An end token stands between two examples."""
    samples: list[list[Span]] = []
    rooms: list[tuple[int, int]] = []
    for span in sorted(spans, key=lambda span: -span[1]):
        place = bisect.bisect_left(rooms, (span[1], 0))
        if place == len(rooms):
            rooms.append((context, len(samples)))
            samples.append([])
        room, number = rooms.pop(place)
        samples[number].append(span)
        bisect.insort(rooms, (room - span[1] - 1, number))
    return samples


def _prompt_key(messages: Messages) -> bytes:
    """Conversations that begin alike fall on one side of the split."""
    first = next(message["content"] for message in messages if message["role"] == "user")
    return hashlib.blake2b(first.encode(), digest_size=8).digest()


def _fit(pairs: NDArray[np.int32], context: int) -> NDArray[np.int32]:
    """Up to the last target that the context holds."""
    scored = np.flatnonzero(pairs[:context, 1] != UNSCORED)
    return pairs[: scored[-1] + 1 if len(scored) else 0]


def _write_source(
    source: Instructions, tokenizer: Tokenizer, context: int, file: IO[bytes]
) -> tuple[list[tuple[bytes, Span]], dict[str, Any]]:
    name, examples, dropped = source.settings.name, [], Counter[str]()
    kept = cut = 0
    with Progress(f"instructions {name}", None, "record") as progress:
        for messages in source.read(dropped):
            progress.advance()
            try:
                wholes = encode_examples(tokenizer, messages)
            except UnfitConversation as reason:
                dropped[str(reason)] += 1
                continue
            if not (fitting := [pairs for whole in wholes if len(pairs := _fit(whole, context))]):
                dropped[_TOO_LONG] += 1
                continue
            kept += 1
            cut += sum(map(len, fitting)) < sum(map(len, wholes))
            for pairs in fitting:
                span = (file.tell() // pairs[0].nbytes, len(pairs))
                examples.append((_prompt_key(messages), span))
                file.write(pairs.tobytes())
    if not examples:
        mend = "Mend its records, or remove it."
        if _is_for_a_field(dropped):
            mend = _IGNORING
        if dropped[_TOO_LONG]:
            bare = len(encode_prompt(tokenizer, [{"role": "user", "content": ""}]))
            mend = f"Raise model.context: the prompt format alone takes {bare} of {context} tokens."
        raise UserError(
            f"Instruct source '{name}' gives no example: "
            f"{describe_reasons(dropped) or 'it holds no record'}. {mend}"
        )
    records = kept + dropped.total()
    return examples, {"name": name, "records": records, "cut": cut, "dropped": dict(dropped)}


def _is_for_a_field(dropped: dict[str, int]) -> bool:
    return any(reason.endswith("`") for reason in dropped)


def would_differ(stored: Artifact, sources: Sequence[Instructions], tokenizer: Tokenizer) -> bool:
    """Whether these sources now give other tokens than finished examples hold."""
    context = stored.facts()["context"]
    with tempfile.NamedTemporaryFile(dir=STORE, prefix=".") as file:
        try:
            for source in sources:
                _write_source(source, tokenizer, context, file)
        except UserError:
            return True
        file.flush()
        return not filecmp.cmp(file.name, stored.path / _TOKENS, shallow=False)


def _heldout_keys(keys: set[bytes], settings: InstructSettings) -> list[bytes]:
    count = min(math.ceil(len(keys) * settings.heldout_share), settings.heldout_examples)
    return sorted(keys)[:count] if len(keys) >= _FEWEST_TO_SPLIT else []


def _announce(tally: dict[str, Any], context: int, share: float) -> None:
    name, dropped = tally["name"], tally["dropped"]
    log.info("%s", f"{name}: {tally['train']:,} examples to learn, {tally['heldout']:,} held out")
    if dropped:
        lost = f"{sum(dropped.values()):,} of {tally['records']:,}"
        log.warning("%s: dropped %s records (%s)", name, lost, describe_reasons(dropped))
        if _is_for_a_field(dropped):
            notify("%s: %s", name, _IGNORING)
    if tally["cut"]:
        log.warning("%s", f"{name}: {tally['cut']:,} examples are cut to {context:,} tokens")
    if share and not tally["heldout"]:
        log.warning("%s is too small to split, so it gets no held-out loss.", name)


def write_examples(
    target: Artifact,
    sources: Sequence[Instructions],
    settings: InstructSettings,
    tokenizer: Tokenizer,
    context: int,
) -> None:
    with atomic_path(target.path / _TOKENS) as draft, draft.open("wb") as file:
        written = [_write_source(source, tokenizer, context, file) for source in sources]
    held: set[bytes] = set()
    for examples, _ in written:
        held.update(_heldout_keys({key for key, _ in examples}, settings))
    train: list[Span] = []
    index: dict[str, Any] = {}
    for number, (examples, tally) in enumerate(written):
        heldout = index[f"heldout{number}"] = [span for key, span in examples if key in held]
        train += [span for key, span in examples if key not in held]
        tally.update(train=len(examples) - len(heldout), heldout=len(heldout))
        _announce(tally, context, settings.heldout_share)
    if not train:
        raise UserError("Every instruction is held out. Lower instruct.heldout_share.")
    samples = pack(train, context) if settings.pack else [[span] for span in train]
    index["train"] = [span for sample in samples for span in sample]
    index["edges"] = np.cumsum([0, *map(len, samples)]).tolist()
    with atomic_path(target.path / _INDEX) as draft, draft.open("wb") as file:
        np.savez(file, **index)
    if (filled := sum(length for _, length in train) / (len(samples) * context)) < 0.5:
        hint = "" if settings.pack else " `instruct: {pack: true}` would save most of that work."
        log.info("%s", f"{1 - filled:.0%} of each sample is padding.{hint}")
    target.finish(
        tokenizer_checksum=tokenizer.checksum,
        eos_id=tokenizer.eos_id,
        context=context,
        samples=len(samples),
        content=digest_of([sha256_of_file(target.path / _TOKENS), index]),
        sources=[tally for _, tally in written],
    )


class Examples:
    """An endless sequence of samples, each a row of inputs and a row of targets."""

    uneven = True

    def __init__(self, artifact: Artifact, seed: int) -> None:
        facts = artifact.facts()
        self._context, self._eos_id, self._seed = facts["context"], facts["eos_id"], seed
        self._tokens = artifact.path / _TOKENS
        with np.load(artifact.path / _INDEX) as index:
            self._train, self._edges = index["train"], index["edges"]
            spans = {s["name"]: index[f"heldout{n}"] for n, s in enumerate(facts["sources"])}
        self.heldout = {name: held for name, held in spans.items() if len(held)}
        """The spans of each source that has held-out examples."""

    def _join(self, spans: NDArray) -> NDArray[np.int64]:
        sample = np.repeat(np.array([[self._eos_id], [UNSCORED]], np.int64), self._context, axis=1)
        place = 0
        with self._tokens.open("rb") as file:
            for start, length in spans.tolist():
                file.seek(2 * start * np.dtype(_TYPE).itemsize)
                pairs = np.fromfile(file, _TYPE, 2 * length)
                sample[:, place : place + length] = pairs.reshape(length, 2).T
                place += length + 1
        return sample

    def sample(self, number: int) -> NDArray[np.int64]:
        """Each epoch has every sample once, in an order that only the seed decides."""
        count = len(self._edges) - 1
        epoch, place = divmod(int(number), count)
        chosen = permute(place, count, f"{self._seed}/{epoch}")
        return self._join(self._train[self._edges[chosen] : self._edges[chosen + 1]])

    def heldout_sample(self, name: str, number: int) -> NDArray[np.int64]:
        """One example alone. Past the last come samples with no target, to fill a batch."""
        return self._join(self.heldout[name][number : number + 1])

    def heldout_sets(self, global_batch: int, batches: int) -> Iterator[HeldOutSet]:
        for name, spans in self.heldout.items():
            all_batches = math.ceil(len(spans) / global_batch)
            yield HeldOutSet(name, partial(self.heldout_sample, name), all_batches)

    def heldout_tokens(self, name: str) -> int:
        samples = map(partial(self.heldout_sample, name), range(len(self.heldout[name])))
        return sum(int((sample[1] != UNSCORED).sum()) for sample in samples)
