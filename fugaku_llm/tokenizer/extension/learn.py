"""Learn new pieces from the sources.

They are joins of neighbouring pieces in text that the old tokenizer has cut, so each can be
reached. Appending a vocabulary that was trained apart would leave many that cannot.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import islice

from fugaku_llm.config.tokenizer import TokenizerSettings
from fugaku_llm.errors import UserError
from fugaku_llm.progress import log
from fugaku_llm.tokenizer.base import SPACE_MARK, Tokenizer
from fugaku_llm.tokenizer.extension import Extension
from fugaku_llm.tokenizer.extension.admission import PLAIN, admits_bytes, admits_word
from fugaku_llm.tokenizer.extension.formats import Format, format_of
from fugaku_llm.tokenizer.extension.joins import Joiner
from fugaku_llm.tokenizer.sample import TextSource, sample_languages, sample_lines
from fugaku_llm.tokenizer.train import SAMPLE_BYTES_PER_PIECE
from fugaku_llm.tokenizer.unigram import count_characters
from fugaku_llm.tokenizer.vocabulary import SCORE_STEP

_PROBED_BYTES = 100_000
_MOSTLY_PLAIN = 0.995
# Encoded together, or every line would begin with a dummy prefix.
_LINES_PER_TEXT = 20


def extend_tokenizer(
    tokenizer: Tokenizer, settings: TokenizerSettings, sources: Sequence[TextSource]
) -> tuple[Tokenizer, Extension]:
    format, first, wanted = format_of(tokenizer), tokenizer.vocab_size, settings.extend
    texts = _sample(sources, settings.sample_bytes or SAMPLE_BYTES_PER_PIECE * wanted)
    characters = _missing_characters(format, texts, settings.character_coverage)
    # Half of the room is kept for longer pieces.
    characters = dict(islice(characters.items(), (wanted + 1) // 2))
    parts = [_spelling(tokenizer, character) for character in characters]
    format = format.appended(characters, []) if characters else format

    admits = admits_bytes if format.byte_level else admits_word
    joiner = Joiner(format.words(texts), format.texts(), admits)
    pieces = [format.tokenizer.piece(token) for token in range(format.tokenizer.vocab_size)]
    merges = []
    for pair in islice(joiner.joins(), wanted - len(parts)):
        parts.append([old for n in pair for old in ([n] if n < first else parts[n - first])])
        merges.append([pieces[token] for token in pair])
        pieces.append("".join(merges[-1]))
    if not parts:
        raise UserError(
            "tokenizer.extend: the sample yields no new piece. Add text, raise "
            "tokenizer.sample_bytes, or remove the key."
        )
    if len(parts) < wanted:
        log.warning(
            f"tokenizer.extend is {wanted:,}, but the sample yields only {len(parts):,} new "
            "pieces. The model uses the real size. Add text, or lower tokenizer.extend."
        )
    counts, joined = joiner.token_counts(), range(format.tokenizer.vocab_size, len(pieces))
    total = counts.total()
    scores = {pieces[token]: _score(counts[token], total) for token in joined}
    if format.scores is not None:
        scores = _above_their_parts(scores, format.scores)
    return format.appended(scores, merges).tokenizer, Extension(first, parts)


def _sample(sources: Sequence[TextSource], budget: int) -> list[str]:
    """Plain text can give no piece, so English that is replayed takes none of the budget."""

    def is_plain(source: TextSource) -> bool:
        text = "".join(sample_lines(source, _PROBED_BYTES))
        return len(PLAIN.findall(text)) >= _MOSTLY_PLAIN * len(text)

    if not (useful := [source for source in sources if not is_plain(source)]):
        raise UserError(
            "tokenizer.extend: every source is in ASCII, or nearly, and such text keeps its old "
            "pieces. Add a source in the new language, or remove the key."
        )
    log.info("Learning new pieces from %s.", ", ".join(source.name for source in useful))
    lines = [line for group in sample_languages(useful, budget).values() for line in group]
    starts = range(0, len(lines), _LINES_PER_TEXT)
    return ["".join(lines[start : start + _LINES_PER_TEXT]) for start in starts]


def _missing_characters(format: Format, texts: list[str], coverage: float) -> dict[str, float]:
    """Scored, the commonest first. SentencePiece joins characters, and never the bytes of one."""
    if format.byte_level:
        return {}
    counts = count_characters([format.normalize(text) for text in texts])
    missing = [
        (character, count)
        for character, count in counts.most_common()
        if format.tokenizer.id_of(character) is None
        and not (PLAIN.match(character) or character == SPACE_MARK)
    ]
    total, uncovered, chosen = counts.total(), sum(count for _, count in missing), {}
    for character, count in missing:
        if uncovered > (1 - coverage) * total:
            chosen[character] = _score(count, total)
            uncovered -= count
    return chosen


def _spelling(tokenizer: Tokenizer, character: str) -> list[int]:
    """A character that has no piece is its bytes, or else the unknown token."""
    spelt = [tokenizer.id_of(f"<0x{byte:02X}>") for byte in character.encode()]
    if None not in spelt:
        return [token for token in spelt if token is not None]
    return [tokenizer.eos_id if tokenizer.unknown_id is None else tokenizer.unknown_id]


def _score(count: int, total: int) -> float:
    return round(math.log((count + 0.5) / (total + 1)) / SCORE_STEP) * SCORE_STEP


def _above_their_parts(new: Mapping[str, float], old: Mapping[str, float]) -> dict[str, float]:
    """A unigram search never chooses a piece whose text scores better when cut up.

    The old scores stay, since old text must keep its ids.
    """
    scores = dict(old)
    for piece in sorted(new, key=len):
        best = [0.0]
        for end in range(1, len(piece) + 1):
            best.append(max(best[n] + scores.get(piece[n:end], -math.inf) for n in range(end)))
        least = math.floor(max(best[-1], new[piece] - 1) / SCORE_STEP + 2) * SCORE_STEP
        scores[piece] = max(new[piece], least)
    return {piece: scores[piece] for piece in new}
