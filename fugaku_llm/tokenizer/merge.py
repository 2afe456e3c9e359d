"""llm-jp's recipe: a vocabulary for each language, united, then scored anew on all the text."""

from collections.abc import Callable, Mapping, Sequence

from fugaku_llm.progress import log
from fugaku_llm.tokenizer.lattice import reestimate
from fugaku_llm.tokenizer.unigram import LONGEST_PIECE, learn_pieces

_LONGEST_JAPANESE_PIECE = 8
_EPOCHS = 2


def merge_languages(
    sample: Mapping[str | None, Sequence[str]], sizes: Mapping[str, int], coverage: float
) -> dict[str, float]:
    """Text in a language that has no size adds no pieces, but counts towards the scores."""
    pieces: set[str] = set()
    for language, size in sizes.items():
        log.info("Learning %s pieces for %s.", f"{size:,}", language)
        japanese = language == "ja"
        pieces.update(
            learn_pieces(
                sample[language],
                size,
                coverage,
                key=f"tokenizer.per_language.{language}",
                longest_piece=_LONGEST_JAPANESE_PIECE if japanese else LONGEST_PIECE,
                words_of=_japanese_segmenter() if japanese else None,
            )
        )
    lines = [line for group in sample.values() for line in group]
    return reestimate(sorted(pieces), lines, _EPOCHS)


def _japanese_segmenter() -> Callable[[str], list[str]]:
    """MeCab, which keeps pieces within words. Encoding never needs it."""
    import fugashi
    import ipadic

    tagger = fugashi.GenericTagger(ipadic.MECAB_ARGS)
    # MeCab skips spaces, and finds no word in a sentence of nothing else.
    return lambda sentence: [w.white_space + w.surface for w in tagger(sentence)] or [sentence]
