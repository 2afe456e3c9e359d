"""Train the tokenizer that the settings ask for."""

from collections.abc import Sequence

from fugaku_llm.config.tokenizer import TokenizerSettings
from fugaku_llm.errors import UserError
from fugaku_llm.progress import log
from fugaku_llm.tokenizer import qwen
from fugaku_llm.tokenizer.base import Tokenizer
from fugaku_llm.tokenizer.merge import merge_languages
from fugaku_llm.tokenizer.sample import TextSource, sample_languages
from fugaku_llm.tokenizer.unigram import learn_pieces
from fugaku_llm.tokenizer.vocabulary import build_tokenizer

SAMPLE_BYTES_PER_PIECE = 500


def train_tokenizer(
    settings: TokenizerSettings, sources: Sequence[TextSource], family: str | None = None
) -> Tokenizer:
    asked = sum(settings.per_language.values()) if settings.per_language else settings.vocab_size
    sample = sample_languages(sources, settings.sample_bytes or SAMPLE_BYTES_PER_PIECE * asked)
    lines = [line for group in sample.values() for line in group]
    if not lines:
        raise UserError("tokenizer.sample_bytes is too small to hold one line of text. Raise it.")
    used, total = sum(len(line.encode()) for line in lines), sum(s.size_bytes for s in sources)
    log.info(f"Training the tokenizer on {used:,} of {total:,} bytes")
    if family == qwen.FAMILY:
        return qwen.train_qwen(lines, settings.vocab_size)
    coverage = settings.character_coverage
    if settings.per_language:
        return build_tokenizer(merge_languages(sample, settings.per_language, coverage))
    return build_tokenizer(learn_pieces(lines, settings.vocab_size, coverage))
