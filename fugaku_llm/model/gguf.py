"""An exported model as one GGUF file for llama.cpp, written a tensor at a time."""

import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import tokenizers

from fugaku_llm.errors import UserError
from fugaku_llm.model.architecture import Architecture
from fugaku_llm.model.huggingface import HuggingFaceWeights, read_pieces
from fugaku_llm.model.huggingface_files import read_architecture
from fugaku_llm.progress import Progress, log
from fugaku_llm.store import atomic_path
from fugaku_llm.tokenizer import load_tokenizer
from fugaku_llm.tokenizer.base import SPACE_MARK
from fugaku_llm.tokenizer.chat import TEMPLATE_FILE
from fugaku_llm.tokenizer.json_file import JSON_FILE

_BYTES = {f"<0x{byte:02X}>" for byte in range(256)}
# Keeps text from spelling a special token. llama.cpp reads -1000 and below as marks of its own.
_NEVER = -900.0


def _add_shape(writer: gguf.GGUFWriter, architecture: Architecture) -> None:
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_block_count(architecture.layers)
    writer.add_context_length(architecture.context)
    writer.add_embedding_length(architecture.hidden)
    for key, value in architecture.gguf_keys().items():
        getattr(writer, f"add_{key}")(value)


def _vocabulary(definition: dict[str, Any], size: int) -> list[tuple[str, float, int]]:
    """Each id's piece, score and kind, up to the model's size, which may be padded."""
    kinds, model = gguf.TokenType, definition["model"]
    entries = [(f"[PAD{token}]", _NEVER, int(kinds.UNUSED)) for token in range(size)]
    scored: list[tuple[Any, ...]]
    if model["type"] == "Unigram":
        scored = [(token, *entry) for token, entry in enumerate(model["vocab"])]
    else:  # BPE numbers its pieces in the order in which it merges them.
        scored = [(token, piece, -token) for piece, token in model["vocab"].items()]
    for token, piece, score in scored:
        entries[token] = (piece, float(score), kinds.BYTE if piece in _BYTES else kinds.NORMAL)
    for added in definition["added_tokens"]:
        kind = kinds.CONTROL if added["special"] else kinds.USER_DEFINED
        entries[added["id"]] = (added["content"], _NEVER, kind)
    return entries


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path, size: int) -> None:
    tokenizer = load_tokenizer(folder)
    # Through the library, which fills in what older files leave out.
    definition = json.loads(tokenizers.Tokenizer.from_file(str(folder / JSON_FILE)).to_str())
    model, splitter = definition["model"], definition["pre_tokenizer"] or {}
    pieces, scores, kinds = map(list, zip(*_vocabulary(definition, size), strict=True))
    if model["type"] == "BPE" and '"ByteLevel"' in json.dumps(definition["decoder"]):
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("gpt-2")
        writer.add_token_merges([" ".join(pair) for pair in model["merges"]])
        exact = splitter.get("type") == "ByteLevel" and not splitter.get("add_prefix_space")
    elif not _BYTES.issubset(pieces):
        raise UserError(
            f"The tokenizer in {folder} cannot spell unknown characters in bytes, which our GGUF "
            "export needs. Turn export.gguf off, or use a tokenizer with byte fallback."
        )
    elif model["type"] == "Unigram" and " " in pieces and not tokenizer.prefix_bytes:
        # llama.cpp's one unigram search with byte fallback. It also takes spaces as they are.
        writer.add_tokenizer_model("plamo2")
        writer.add_token_scores(scores)
        exact = True
    else:
        pieces = [piece.replace(" ", SPACE_MARK) for piece in pieces]
        writer.add_tokenizer_model("llama")
        writer.add_token_scores(scores)
        writer.add_add_space_prefix(bool(tokenizer.prefix_bytes))
        exact = model["type"] == "BPE"
    normalizes = tokenizer.encode("Ａ") == tokenizer.encode("A")
    if normalizes or not exact:
        log.warning(
            "llama.cpp only approximates the supplied tokenizer, so it will often cut text "
            "differently. Where that matters, give it token ids."
        )
    writer.add_token_list(pieces)
    writer.add_token_types(kinds)
    if tokenizer.unknown_id is not None:
        writer.add_unk_token_id(tokenizer.unknown_id)
    for add in (writer.add_bos_token_id, writer.add_eos_token_id, writer.add_pad_token_id):
        add(tokenizer.eos_id)
    # As in Transformers, encoding adds no token.
    writer.add_add_bos_token(False)
    writer.add_add_eos_token(False)
    if (folder / TEMPLATE_FILE).exists():
        writer.add_chat_template((folder / TEMPLATE_FILE).read_text(encoding="utf-8"))


def write_gguf(folder: Path, target: Path) -> None:
    """`folder` is one of our exports. The weights stay in fp32."""
    architecture = read_architecture(folder)
    matrices, writer = architecture.matrices(), gguf.GGUFWriter(None, architecture.family)
    kind = next(kind for kind, name in gguf.MODEL_ARCH_NAMES.items() if name == writer.arch)
    names = gguf.get_tensor_name_map(kind, architecture.layers)
    _add_shape(writer, architecture)
    _add_tokenizer(writer, folder, architecture.vocab_size)
    for name, matrix in matrices.items():
        for piece in architecture.pieces(name):
            rows = matrix.rows if piece.rows is None else len(piece.rows)
            theirs = names.get_name(piece.name, try_suffixes=(".weight", ".bias"))
            shape = (rows,) if matrix.vector else (rows, matrix.columns)
            writer.add_tensor_info(str(theirs), shape, np.dtype("f4"), 4 * rows * matrix.columns)
    with (
        atomic_path(target) as draft,
        Progress("gguf", 4 * architecture.parameters, "B") as progress,
    ):
        try:
            writer.write_header_to_file(draft)
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
            for name in matrices:
                # Mapped anew each time, or every page read would stay resident.
                weights = HuggingFaceWeights(folder, architecture)
                for _, values in read_pieces(weights, architecture, name):
                    writer.write_tensor_data(values.contiguous().numpy())
                    progress.advance(values.nbytes)
        finally:
            writer.close()
