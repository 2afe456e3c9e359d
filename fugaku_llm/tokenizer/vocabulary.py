"""Turn scored pieces into a SentencePiece model that loses nothing and exports exactly."""

from collections.abc import Mapping

from fugaku_llm.tokenizer.model_file import SentencePieceTokenizer, schema

MAKER = "fugaku-llm/1"
"""Stands in the `model_prefix` of our models: only they promise the same ids in Transformers."""

_Piece = schema.ModelProto.SentencePiece
RESERVED = {
    "<unk>": _Piece.UNKNOWN,
    "<s>": _Piece.CONTROL,
    "</s>": _Piece.CONTROL,
    **{f"<0x{byte:02X}>": _Piece.BYTE for byte in range(256)},
}
# Transformers would read the text "<0x41>" as that byte, unless it can spell it another way.
ALWAYS_PIECES = frozenset("".join(RESERVED) + " \t\n")

# Sums of sixteenths are exact in float32 (SentencePiece) and float64 (Transformers) alike,
# so both find the same best segmentation.
SCORE_STEP = 1 / 16


def build_tokenizer(scores: Mapping[str, float]) -> SentencePieceTokenizer:
    """A unigram model of these log-probabilities, likeliest first, after the reserved pieces.

    Its pieces hold real spaces. A model that writes a space as U+2581 cannot tell the two apart.
    """
    model = schema.ModelProto(
        trainer_spec=schema.TrainerSpec(
            model_prefix=MAKER,
            model_type=schema.TrainerSpec.UNIGRAM,
            vocab_size=len(RESERVED) + len(scores),
            byte_fallback=True,
        ),
        normalizer_spec=schema.NormalizerSpec(
            name="identity",
            add_dummy_prefix=False,
            remove_extra_whitespaces=False,
            escape_whitespaces=False,
        ),
    )
    for piece, kind in RESERVED.items():
        model.pieces.add(piece=piece, score=0.0, type=kind)
    rounded = {piece: round(score / SCORE_STEP) * SCORE_STEP for piece, score in scores.items()}
    for piece in sorted(rounded, key=lambda piece: (-rounded[piece], piece)):
        model.pieces.add(piece=piece, score=rounded[piece], type=_Piece.NORMAL)
    return SentencePieceTokenizer(model.SerializeToString(deterministic=True))
