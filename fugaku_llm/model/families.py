"""Which family a stored record, a foreign config or a user's settings mean."""

from typing import Any

from fugaku_llm.config.model import ModelSettings
from fugaku_llm.errors import UserError
from fugaku_llm.model.architecture import Architecture
from fugaku_llm.model.gpt2 import GPT2

FAMILIES: dict[str, type[Architecture]] = {"gpt2": GPT2}


def architecture_of(record: Any) -> Architecture:
    """Records that name no family are GPT-2's."""
    if isinstance(record, Architecture):
        return record
    family = record.get("family", "gpt2") if isinstance(record, dict) else "gpt2"
    if family not in FAMILIES:
        raise UserError(f"This version knows no model family '{family}'. Upgrade fugaku-llm.")
    return FAMILIES[family].model_validate(record)


def architecture_for(model: ModelSettings, start: Architecture | int) -> Architecture:
    """`start` is the model of `init_from`, or else the size of the vocabulary."""
    if isinstance(start, Architecture):
        return start.model_copy(update={"context": model.context or start.context})
    shape = model.model_dump(include=set(Architecture.model_fields))
    return architecture_of(shape | {"vocab_size": start})
