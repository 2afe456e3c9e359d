"""A profile's `places.yaml`: where each rule runs, for how long, and with how much memory."""

from collections.abc import Iterable
from typing import Literal

from fugaku_llm.bundle import ROOT
from fugaku_llm.cluster.machine import profile_file, read_table
from fugaku_llm.config.base import Positive, Section
from fugaku_llm.errors import UserError, suggest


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


def check_places(profile: str, rules: Iterable[str]) -> None:
    """`rules` are those of the workflow, which lacks the ones that its config does not need."""
    known = {*rules, *read_table(_Places, ROOT / "profiles/slurm/places.yaml").rules}
    for name in load_places(profile).keys() - known:
        file = profile_file(profile, "places.yaml")
        raise UserError(f"{file}: there is no rule '{name}'. {suggest(name, known)}")
