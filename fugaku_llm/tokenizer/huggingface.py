"""Export a tokenizer so that Transformers gives the same ids, and check that it does."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import Regex, decoders, models, normalizers

from fugaku_llm.errors import UserError
from fugaku_llm.progress import log
from fugaku_llm.tokenizer.base import SPACE_MARK, Tokenizer
from fugaku_llm.tokenizer.json_file import write_json_tokenizer
from fugaku_llm.tokenizer.model_file import SentencePieceTokenizer, schema
from fugaku_llm.tokenizer.vocabulary import MAKER

_Piece = schema.ModelProto.SentencePiece
# Transformers looks for every piece in the text. This score keeps it from choosing reserved ones.
_NEVER = -1e4

AWKWARD_TEXTS = (
    "𠮷野家で🍣を食べた。ＡＢＣ①…",
    "  two leading spaces, one trailing ",
    "\n\ndef f():\r\n\treturn  1\n\n",
    f"<unk> </s> <s> <0x41> <|endoftext|> a{SPACE_MARK}b",
)


def write_huggingface(tokenizer: Tokenizer, folder: Path, check_texts: Iterable[str]) -> float:
    """Add the tokenizer to a model's folder. Returns the share of texts with identical ids.

    A supplied model may break ties differently in Transformers, which is only reported.
    """
    from transformers import AutoTokenizer

    tokenizer.save(folder)
    ours = False
    if isinstance(tokenizer, SentencePieceTokenizer):
        model = schema.ModelProto.FromString(tokenizer.model)
        ours = model.trainer_spec.model_prefix == MAKER
        end = model.pieces[tokenizer.eos_id].piece
        write_json_tokenizer(folder, _convert(model).to_str(), end)
    exported = AutoTokenizer.from_pretrained(folder)
    texts = [*AWKWARD_TEXTS, *check_texts]
    same = 0
    for text in texts:
        ids = exported(text, verbose=False)["input_ids"]
        agrees = ids == tokenizer.encode(text)
        if ours and not (agrees and exported.decode(ids) == text):
            raise UserError(
                f"The tokenizer exported to {folder} disagrees with tokenizer.model on the text "
                f"that starts {text[:60]!r}. This is a fault in fugaku-llm: please report it, "
                "with your versions of transformers and tokenizers."
            )
        same += agrees
    if same < len(texts):
        log.warning(
            f"Transformers gives the supplied tokenizer's ids on {same} of {len(texts)} texts. "
            "Where exact ids matter, encode with tokenizer.model and SentencePiece."
        )
    return same / len(texts)


def _convert(model: Any) -> tokenizers.Tokenizer:
    converted = tokenizers.Tokenizer(_segmenter(model))
    spec = model.normalizer_spec
    before: list[normalizers.Normalizer] = []
    after: list[decoders.Decoder] = []
    if spec.precompiled_charsmap:
        before.append(normalizers.Precompiled(spec.precompiled_charsmap))
    if spec.remove_extra_whitespaces:
        before.append(normalizers.Replace(Regex(r"\A +| +\z|(?<= ) +"), ""))
    if spec.add_dummy_prefix:
        before.append(normalizers.Prepend(" "))
    if spec.escape_whitespaces:
        before.append(normalizers.Replace(" ", SPACE_MARK))
        after.append(decoders.Replace(SPACE_MARK, " "))
    after += [decoders.ByteFallback(), decoders.Fuse()]
    if spec.add_dummy_prefix:
        after.append(decoders.Strip(" ", 1, 0))
    if before:
        converted.normalizer = normalizers.Sequence(before)
    converted.decoder = decoders.Sequence(after)
    special = (_Piece.UNKNOWN, _Piece.CONTROL)
    converted.add_special_tokens([p.piece for p in model.pieces if p.type in special])
    return converted


def _segmenter(model: Any) -> models.Model:
    pieces, spec = model.pieces, model.trainer_spec
    unknown = next(token for token, p in enumerate(pieces) if p.type == _Piece.UNKNOWN)
    matched = {p.piece: p.score for p in pieces if p.type in (_Piece.NORMAL, _Piece.USER_DEFINED)}
    if spec.model_type != schema.TrainerSpec.BPE:
        scores = [(p.piece, matched.get(p.piece, _NEVER)) for p in pieces]
        return models.Unigram(scores, unk_id=unknown, byte_fallback=spec.byte_fallback)
    # SentencePiece stores no merges: it joins whichever neighbours make the best-scored piece.
    merges = [
        (piece[:cut], piece[cut:])
        for piece in sorted(matched, key=lambda piece: -matched[piece])
        for cut in range(1, len(piece))
        if piece[:cut] in matched and piece[cut:] in matched
    ]
    return models.BPE(
        {p.piece: token for token, p in enumerate(pieces)},
        merges,
        unk_token=pieces[unknown].piece,
        fuse_unk=True,
        byte_fallback=spec.byte_fallback,
    )
