"""Hugging Face tokenizers, which come with a model to continue from."""

import hashlib
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
from numpy.typing import NDArray

from fugaku_llm.errors import UserError
from fugaku_llm.store import atomic_path
from fugaku_llm.tokenizer.base import SPACE_MARK, Tokenizer

JSON_FILE = "tokenizer.json"

_BYTE_PIECE = re.compile(r"<0x[0-9A-F]{2}>")


def write_json_tokenizer(folder: Path, definition: str, end: str) -> None:
    """Write the two files from which Transformers loads a tokenizer exactly as defined."""
    settings = {
        # A model's own class, such as GPT2Tokenizer, would rebuild the pipeline its own way.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": end,
        "eos_token": end,
        "pad_token": end,
        "split_special_tokens": True,
        "clean_up_tokenization_spaces": False,
        # GPT-2 would add token type ids to the input as if they were tokens.
        "model_input_names": ["input_ids", "attention_mask"],
    }
    files = {JSON_FILE: definition, "tokenizer_config.json": json.dumps(settings, indent=1)}
    for name, text in files.items():
        with atomic_path(folder / name) as draft:
            draft.write_text(text, encoding="utf-8")


class JsonTokenizer(Tokenizer):
    def __init__(self, folder: Path) -> None:
        try:
            definition = json.loads((folder / JSON_FILE).read_text(encoding="utf-8-sig"))
            definition.update(post_processor=None, truncation=None, padding=None)
            if "dropout" in definition["model"]:
                definition["model"]["dropout"] = None
            self._definition = json.dumps(definition, ensure_ascii=False)
            self._backend = tokenizers.Tokenizer.from_str(self._definition)
        except Exception as error:  # The library raises nothing narrower.
            raise UserError(f"{folder / JSON_FILE} is not a usable tokenizer: {error}.") from None
        self._backend.encode_special_tokens = True
        self._byte_level = '"ByteLevel"' in json.dumps(definition.get("decoder"))
        self.vocab_size = max(self._backend.get_vocab().values()) + 1
        self.checksum = hashlib.sha256(self._definition.encode()).hexdigest()
        self.eos_id = self._find_end(folder)
        model = definition["model"]
        self.unknown_id = model.get(
            "unk_id", self._backend.token_to_id(model.get("unk_token") or "")
        )

    def _find_end(self, folder: Path) -> int:
        for name in ("tokenizer_config.json", "special_tokens_map.json", "config.json"):
            settings = _read_settings(folder / name)
            end = settings.get("eos_token", settings.get("eos_token_id"))
            if isinstance(end, dict):
                end = end.get("content")
            if isinstance(end, str):
                end = self._backend.token_to_id(end)
            if isinstance(end, int) and 0 <= end < self.vocab_size:
                return end
        raise UserError(
            f"The tokenizer in {folder} has no token to end a document with. "
            "Name one as eos_token in its tokenizer_config.json."
        )

    def encode_all(self, texts: list[str]) -> list[NDArray[np.int32]]:
        encodings = self._backend.encode_batch_fast(texts, add_special_tokens=False)
        return [np.array(encoding.ids, np.int32) for encoding in encodings]

    def decode(self, ids: Sequence[int]) -> str:
        return self._backend.decode([int(token) for token in ids if token != self.eos_id])

    def piece_bytes(self) -> NDArray[np.int64]:
        sizes = np.zeros(self.vocab_size, np.int64)
        for piece, token in self._backend.get_vocab().items():
            if self._byte_level:
                sizes[token] = len(piece)
            elif _BYTE_PIECE.fullmatch(piece):
                sizes[token] = 1
            else:
                sizes[token] = len(piece.replace(SPACE_MARK, " ").encode())
        for token, added in self._backend.get_added_tokens_decoder().items():
            sizes[token] = 0 if added.special else len(added.content.encode())
        sizes[self.eos_id] = 0
        return sizes

    def is_fallback(self) -> NDArray[np.bool_]:
        # Part of a character decodes as U+FFFD.
        return np.array(["\ufffd" in self._backend.decode([i]) for i in range(self.vocab_size)])

    def save(self, folder: Path) -> None:
        end = str(self._backend.id_to_token(self.eos_id))
        write_json_tokenizer(folder, self._definition, end)


def _read_settings(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    try:
        return dict(json.loads(path.read_text(encoding="utf-8-sig")))
    except (OSError, TypeError, ValueError) as error:
        raise UserError(f"{path} is not a readable JSON object: {error}.") from None
