"""Tokenizers for the family qwen2.

Whatever such a model's files say, `AutoTokenizer` runs their vocabulary through Qwen's pipeline.
Any other kind of tokenizer would silently get other ids there.
"""

import json
from collections.abc import Sequence
from typing import Any

import tokenizers
from tokenizers import decoders, normalizers, pre_tokenizers

from fugaku_llm.errors import UserError
from fugaku_llm.progress import log
from fugaku_llm.tokenizer.base import Tokenizer
from fugaku_llm.tokenizer.json_file import JsonTokenizer
from fugaku_llm.tokenizer.roles import Roles
from fugaku_llm.tokenizer.splitters import QWEN_PATTERN, splitter_name

FAMILY = "qwen2"
_END = "<|endoftext|>"


def _empty() -> tokenizers.Tokenizer:
    built = tokenizers.Tokenizer(tokenizers.models.BPE())
    built.normalizer, built.decoder = normalizers.NFC(), decoders.ByteLevel()
    built.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(tokenizers.Regex(QWEN_PATTERN), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    return built


def train_qwen(lines: Sequence[str], size: int) -> Tokenizer:
    built, alphabet = _empty(), pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=size, special_tokens=[_END], initial_alphabet=alphabet, show_progress=False
    )
    built.train_from_iterator(lines, trainer)
    if (reached := built.get_vocab_size()) < size:
        log.warning(
            f"tokenizer.vocab_size is {size:,}, but the sample yields only {reached:,} pieces. "
            "The model uses the real size. Add text, or lower tokenizer.vocab_size."
        )
    return JsonTokenizer(json.loads(built.to_str()), "the tokenizer").with_roles(Roles.plain(0))


def _is_qwens(definition: dict[str, Any]) -> bool:
    return splitter_name(definition) == FAMILY and definition.get("normalizer") == {"type": "NFC"}


def check_for_qwen(tokenizer: Tokenizer) -> None:
    if not (isinstance(tokenizer, JsonTokenizer) and _is_qwens(tokenizer.definition())):
        raise UserError(
            f"tokenizer.path: Transformers reads every {FAMILY} model's tokenizer as Qwen's "
            "byte-level BPE, so this one would give other ids after export. Choose another "
            "model.family, such as llama or qwen3, or remove tokenizer.path."
        )


def as_transformers_reads(tokenizer: Tokenizer) -> Tokenizer:
    """The tokenizer of a qwen2 model to continue from."""
    definition = tokenizer.definition() if isinstance(tokenizer, JsonTokenizer) else {}
    if _is_qwens(definition):
        return tokenizer
    if not (isinstance(tokenizer, JsonTokenizer) and tokenizer.byte_level):
        raise UserError(
            f"its tokenizer is no byte-level BPE, but Transformers reads every {FAMILY} model's as "
            "one, so it would give other ids after export. Start from another model."
        )
    log.warning("The model's tokenizer will cut text as Qwen's does, as it would in Transformers.")
    qwens = json.loads(_empty().to_str())
    definition["model"]["ignore_merges"] = False
    parts = {part: qwens[part] for part in ("normalizer", "pre_tokenizer")}
    return tokenizer.redefined(definition | parts)
