"""A profile's `places.yaml`: where each rule runs, for how long, and with how much memory."""

from typing import Literal

from fugaku_llm.cluster.machine import profile_file, read_table
from fugaku_llm.config.base import Positive, Section


class Place(Section):
    place: Literal["login", "shared", "node", "training"]
    hours: Positive | None = None
    """Cut to what the queues allow. By default their most."""
    gib: Positive = 1.0
    """Memory. With `holds`, the least."""
    holds: Literal["sample", "export", "model"] | None = None
    """What decides the memory: the tokenizer's sample, one exported file, or the whole model."""
    resumes: bool = False
    """It keeps a journal beside its output, so on PJM it goes on after a time limit."""


class _Places(Section):
    format_version: Literal[1] = 1
    rules: dict[str, Place]


def load_places(profile: str) -> dict[str, Place]:
    return read_table(_Places, profile_file(profile, "places.yaml")).rules
