"""Take in a user's own Megatron files, once they are shown to belong to the run's tokenizer."""

from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np

from fugaku_llm.errors import UserError
from fugaku_llm.progress import Progress, log
from fugaku_llm.shards.endings import foreign_end
from fugaku_llm.shards.megatron import Index, read_index
from fugaku_llm.shards.shard import Shard
from fugaku_llm.shards.supplied_files import SuppliedPair
from fugaku_llm.store.atomic import atomic_path, save_array
from fugaku_llm.tokenizer import Tokenizer

_TOKENS_PER_READ = 1 << 22
_PROBES = 128
_TOKENS_PER_PROBE = 512
# A sequence may start or end inside a word or a character.
_EDGE = 4
# The right tokenizer gets 1, but for a rare tie. A close relative can reach 0.99.
_LEAST_AGREEMENT = 0.995
_FORGIVEN_PAIRS = 3
_ADVICE = "Set tokenizer.path to the tokenizer that wrote it."


def adopt_shard(tokenizer: Tokenizer, pair: SuppliedPair, prefix: Path) -> Shard:
    """Validate the pair, and link it into the store. The user's files are only read."""
    path = pair.index.with_suffix(".bin")
    index = read_index(pair.index)
    counts = _count_ids(path, index, tokenizer.vocab_size)
    if (agreement := reencoding_agreement(path, index, tokenizer)) < _LEAST_AGREEMENT:
        raise UserError(
            f"{path} was not written with this run's tokenizer: decoded and encoded again, only "
            f"{agreement:.1%} of its token pairs come back. {_ADVICE}"
        )
    documents = len(index.boundaries) - 1
    if (end := foreign_end(path, index, tokenizer)) is not None:
        log.warning(
            f"The documents in {path} end in {tokenizer.piece(end)} (id {end}), but this run's "
            f"end token is id {tokenizer.eos_id}, so the model will not stop where they do. To "
            f"change that, give a folder whose tokenizer_config.json names it as eos_token."
        )
    elif 2 * counts[tokenizer.eos_id] < documents:
        log.warning(
            f"Most documents in {path} lack the end token (id {tokenizer.eos_id}), so the model "
            "will not learn where a document ends. Megatron writes it with --append-eod."
        )
    if any(2 * counts[start] < documents for start in tokenizer.roles.lead):
        log.warning(
            f"Most documents in {path} lack the start token (id {tokenizer.roles.start}), which "
            "this tokenizer puts before every text that the model will read."
        )
    shard = Shard(
        prefix=prefix,
        dtype=index.dtype.str,
        tokens=index.tokens,
        documents=documents,
        index_bytes=pair.index.stat().st_size,
        tokenizer_checksum=tokenizer.checksum,
    )
    save_array(shard.file(".npy"), counts)
    for original in (path, pair.index):
        with atomic_path(shard.file(original.suffix)) as draft:
            draft.symlink_to(original)
    return shard


def _count_ids(path: Path, index: Index, vocab_size: int) -> np.ndarray:
    counts = np.zeros(vocab_size, np.int64)
    with path.open("rb") as file, Progress(f"check {path.name}", index.tokens, "tok") as progress:
        while len(block := np.fromfile(file, index.dtype, _TOKENS_PER_READ)):
            for extreme in (int(block.min()), int(block.max())):
                if not 0 <= extreme < vocab_size:
                    raise UserError(
                        f"{path} holds the token id {extreme:,}, but this run's tokenizer has "
                        f"only {vocab_size:,} pieces. {_ADVICE}"
                    )
            counts += np.bincount(block, minlength=vocab_size)
            progress.advance(len(block))
    return counts


def reencoding_agreement(path: Path, index: Index, tokenizer: Tokenizer) -> float:
    """The share of neighbouring ids that survive decoding and encoding, in some sequences.

    The format names no tokenizer. But another's ids decode to a jumble of pieces, which this one
    would have cut differently.
    """
    is_special = tokenizer.piece_bytes() == 0
    sequences = len(index.lengths)
    pairs = survivors = 0
    for number in sorted({sequences * probe // _PROBES for probe in range(_PROBES)}):
        count = min(int(index.lengths[number]), _TOKENS_PER_PROBE)
        ids = np.fromfile(path, index.dtype, count, offset=int(index.offsets[number]))
        for run in np.split(ids, np.flatnonzero(is_special[ids])):
            before = run[~is_special[run]].tolist()
            after = tokenizer.encode(tokenizer.decode(before))
            inner = Counter(pairwise(before[_EDGE:-_EDGE]))
            pairs += inner.total()
            survivors += (inner & Counter(pairwise(after))).total()
    return survivors / pairs if pairs - survivors > _FORGIVEN_PAIRS else 1.0
