"""Open the tokenizer in a folder."""

from pathlib import Path

from fugaku_llm.errors import UserError
from fugaku_llm.tokenizer.base import Tokenizer
from fugaku_llm.tokenizer.json_file import JSON_FILE, JsonTokenizer
from fugaku_llm.tokenizer.model_file import MODEL_FILE, SentencePieceTokenizer


def load_tokenizer(folder: Path) -> Tokenizer:
    """A SentencePiece `tokenizer.model`, or else a Hugging Face `tokenizer.json`."""
    if (folder / MODEL_FILE).exists():
        return SentencePieceTokenizer.read(folder / MODEL_FILE)
    if (folder / JSON_FILE).exists():
        return JsonTokenizer(folder)
    raise UserError(f"{folder} holds no tokenizer: it needs a {MODEL_FILE} or a {JSON_FILE}.")
