"""Which family a stored record, a foreign config or a user's settings mean."""

from typing import Any

from fugaku_llm.config.model import SHAPE_KEYS, ModelSettings
from fugaku_llm.errors import UserError
from fugaku_llm.model.architecture import Architecture
from fugaku_llm.model.gpt2 import GPT2
from fugaku_llm.model.llama import Llama, Mistral, Qwen2, Qwen3

FAMILIES: dict[str, type[Architecture]] = {
    each.model_fields["family"].default: each for each in (GPT2, Llama, Mistral, Qwen2, Qwen3)
}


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
    shape: dict[str, Any] = model.shape() | {"context": model.context, "vocab_size": start}
    shape["rope"] = {"rope_theta": shape["rope_theta"]}
    fields = FAMILIES[shape["family"]].model_fields
    return architecture_of({key: shape[key] for key in shape.keys() & fields.keys()})


def shape_of(architecture: Architecture) -> dict[str, Any]:
    """The keys of `model` that would describe it."""
    found = architecture.model_dump()
    found |= found.get("rope", {})
    known = {key: found[key] for key in SHAPE_KEYS if key in found}
    return ModelSettings.model_construct(**known).shape()
