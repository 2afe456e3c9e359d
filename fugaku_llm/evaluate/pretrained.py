"""Loading an exported model, and continuing a prompt or a conversation with it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil
from transformers import AutoModelForCausalLM
from transformers.utils import logging as transformers_logging

from fugaku_llm.errors import UserError
from fugaku_llm.evaluate.decoding import Draft, Sampling, write
from fugaku_llm.tokenizer import Tokenizer
from fugaku_llm.tokenizer.chat import encode_prompt, turn_end
from fugaku_llm.tokenizer.fugaku_format import Messages
from fugaku_llm.tokenizer.template import UnfitConversation


def load_model(folder: Path, *, trust_code: bool = False) -> Any:
    weights = [*folder.glob("*.safetensors")] or folder.glob("pytorch_model*.bin")
    needed = sum(file.stat().st_size for file in weights)
    if needed > (memory := psutil.virtual_memory().total):
        raise UserError(
            f"The model in {folder} takes {needed / 1e9:.0f} GB, and this machine has "
            f"{memory / 1e9:.0f}. Run this step on a larger one, or stop at the target `export`."
        )
    transformers_logging.set_verbosity_error()
    transformers_logging.disable_progress_bar()
    model, loading = AutoModelForCausalLM.from_pretrained(
        folder, local_files_only=True, trust_remote_code=trust_code, output_loading_info=True
    )
    # Transformers fills what is missing with random numbers.
    if missing := sorted(loading["missing_keys"]):
        raise UserError(
            f"The model in {folder} lacks {len(missing)} weights, such as {missing[0]}."
        )
    return model.eval()


def prompt_room(context: int, max_tokens: int) -> int:
    """How many of a prompt's last tokens are kept. Up to half the context is left to the answer."""
    return context - min(max_tokens, context // 2)


def _stream(model: Any, draft: Draft) -> Iterator[str]:
    shown = 0
    for _ in write(model, [draft]):
        if len(text := draft.text) > shown:
            yield text[shown:]
            shown = len(text)


def continue_text(
    model: Any, tokenizer: Tokenizer, prompt: str, sampling: Sampling
) -> Iterator[str]:
    """The continuation, a few characters at a time."""
    ids = [tokenizer.roles.opening, *tokenizer.encode(prompt)]
    return _stream(model, Draft(tokenizer, ids, tokenizer.roles.ends, sampling))


def answer(
    model: Any, tokenizer: Tokenizer, messages: Messages, sampling: Sampling
) -> Iterator[str]:
    return _stream(model, reply_to(model, tokenizer, messages, sampling))


def reply_to(model: Any, tokenizer: Tokenizer, messages: Messages, sampling: Sampling) -> Draft:
    """A conversation that is too long loses its beginning."""
    room = prompt_room(model.config.max_position_embeddings, sampling.max_tokens)
    try:
        ids = encode_prompt(tokenizer, messages)
    except UnfitConversation as reason:
        raise UserError(f"The model cannot read this conversation, as {reason}") from None
    lead = ids[: tokenizer.roles.adds_start and room > 1]
    ids = lead + ids[len(lead) :][len(lead) - room :]
    return Draft(tokenizer, ids, {*tokenizer.roles.ends, turn_end(tokenizer)}, sampling)
