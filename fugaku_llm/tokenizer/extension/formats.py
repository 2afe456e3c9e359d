"""What extension must know of each kind of tokenizer file, and how it appends to one."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

import numpy as np
import tokenizers
from sentencepiece import SentencePieceProcessor

from fugaku_llm.errors import UserError
from fugaku_llm.tokenizer.base import SPACE_MARK, Tokenizer
from fugaku_llm.tokenizer.convert import NEVER
from fugaku_llm.tokenizer.json_file import BYTE_OF, BYTE_PIECE, JsonTokenizer
from fugaku_llm.tokenizer.model_file import SentencePieceTokenizer, schema

_Piece = schema.ModelProto.SentencePiece


class Format(ABC):
    tokenizer: Tokenizer
    pieces: dict[str, int]
    """The ordinary ones, which may be joined."""
    scores: dict[str, float] | None
    """Theirs, in a unigram model."""
    byte_level = False

    @abstractmethod
    def normalize(self, text: str) -> str: ...

    @abstractmethod
    def words(self, texts: list[str]) -> Iterator[Sequence[int]]:
        """The ids of each stretch within which pieces may join."""

    @abstractmethod
    def appended(self, scores: Mapping[str, float], merges: list[list[str]]) -> "Format":
        """With these pieces, in order. Only a unigram model reads the scores."""

    def texts(self) -> list[bytes | None]:
        texts: list[bytes | None] = [None] * self.tokenizer.vocab_size
        for piece, token in self.pieces.items():
            if not self.byte_level:
                texts[token] = piece.replace(SPACE_MARK, " ").encode()
            elif all(character in BYTE_OF for character in piece):
                texts[token] = bytes(map(BYTE_OF.__getitem__, piece))
        return texts


def format_of(tokenizer: Tokenizer) -> Format:
    if isinstance(tokenizer, SentencePieceTokenizer):
        return _ModelFile(tokenizer)
    assert isinstance(tokenizer, JsonTokenizer)
    return _JsonFile(tokenizer)


def _unsupported(kind: str) -> UserError:
    return UserError(
        "tokenizer.extend: only BPE and unigram tokenizers can be extended, and this one is "
        f"{kind}. Remove the key."
    )


class _ModelFile(Format):
    tokenizer: SentencePieceTokenizer

    def __init__(self, tokenizer: SentencePieceTokenizer) -> None:
        self.tokenizer, self._model = tokenizer, schema.ModelProto.FromString(tokenizer.model)
        self._processor = SentencePieceProcessor(model_proto=tokenizer.model)
        kind, pieces = self._model.trainer_spec.model_type, self._model.pieces
        if kind not in (schema.TrainerSpec.BPE, schema.TrainerSpec.UNIGRAM):
            raise _unsupported(f"of the type {schema.TrainerSpec.ModelType.Name(kind)}")
        self.pieces = {p.piece: n for n, p in enumerate(pieces) if p.type == _Piece.NORMAL}
        scores = {piece: pieces[token].score for piece, token in self.pieces.items()}
        self.scores = scores if kind == schema.TrainerSpec.UNIGRAM else None

    def normalize(self, text: str) -> str:
        return self._processor.normalize(text)

    def words(self, texts: list[str]) -> Iterator[Sequence[int]]:
        return (ids.tolist() for ids in self.tokenizer.encode_all(texts))

    def appended(self, scores: Mapping[str, float], merges: list[list[str]]) -> Format:
        model = schema.ModelProto.FromString(self.tokenizer.model)
        lowest = min(piece.score for piece in model.pieces)
        # BPE joins the best-scored piece first. Llama's reach -1e9, where float32 is coarse.
        step = max(1.0, 2 * float(np.spacing(np.float32(-lowest))))
        for rank, (piece, score) in enumerate(scores.items(), 1):
            score = lowest - rank * step if self.scores is None else score
            model.pieces.add(piece=piece, score=score, type=_Piece.NORMAL)
        model.trainer_spec.vocab_size = len(model.pieces)
        content = model.SerializeToString(deterministic=True)
        grown = SentencePieceTokenizer(content, self.tokenizer.origin, needs_end=False)
        return _ModelFile(grown.with_roles(self.tokenizer.roles))


class _JsonFile(Format):
    tokenizer: JsonTokenizer

    def __init__(self, tokenizer: JsonTokenizer) -> None:
        self.tokenizer, self.byte_level = tokenizer, tokenizer.byte_level
        self._backend = tokenizers.Tokenizer.from_str(json.dumps(tokenizer.definition()))
        self._backend.encode_special_tokens = True
        # Through the library, which fills in what older files leave out.
        model = json.loads(self._backend.to_str())["model"]
        if model["type"] not in ("BPE", "Unigram"):
            raise _unsupported(f"a {model['type']}")
        if model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"):
            raise _unsupported("one that marks where words go on or end")
        reserved = {*self._backend.get_added_tokens_decoder(), tokenizer.unknown_id}
        self.pieces = {
            piece: token
            for piece, token in self._backend.get_vocab().items()
            if token not in reserved and not BYTE_PIECE.fullmatch(piece)
        }
        self.scores = None
        if model["type"] == "Unigram":
            self.scores = {piece: model["vocab"][token][1] for piece, token in self.pieces.items()}

    def normalize(self, text: str) -> str:
        normalizer = self._backend.normalizer
        return normalizer.normalize_str(text) if normalizer else text

    def words(self, texts: list[str]) -> Iterator[Sequence[int]]:
        for text in texts:
            encoding = self._backend.encode(text, add_special_tokens=False)
            numbered = zip(encoding.word_ids, encoding.ids, strict=True)
            for _, word in groupby(numbered, lambda entry: entry[0]):
                yield [token for _, token in word]

    def appended(self, scores: Mapping[str, float], merges: list[list[str]]) -> Format:
        definition, size = json.loads(self._backend.to_str()), self.tokenizer.vocab_size
        model = definition["model"]
        # Added tokens that lie past the model's vocabulary would be renumbered as it grows.
        if self.scores is None:
            model["vocab"] |= {
                token["content"]: token["id"] for token in definition["added_tokens"]
            }
            model["vocab"] |= {piece: token for token, piece in enumerate(scores, size)}
            model["merges"] += merges
        else:
            past = range(len(model["vocab"]), size)
            model["vocab"] += [*([self.tokenizer.piece(n), NEVER] for n in past), *scores.items()]
        return _JsonFile(self.tokenizer.redefined(definition))
