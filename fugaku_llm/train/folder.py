"""The files of one training run."""

import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, SerializeAsAny

from fugaku_llm.config.base import Record
from fugaku_llm.kernels.build import number_format
from fugaku_llm.model.architecture import Architecture
from fugaku_llm.model.families import architecture_of
from fugaku_llm.store import read_json, write_json
from fugaku_llm.store.atomic import remove


class RunFacts(Record):
    """What someone needs to use a run's checkpoints without its config."""

    digest: str
    architecture: Annotated[SerializeAsAny[Architecture], BeforeValidator(architecture_of)]
    steps: int
    tokenizer_checksum: str
    token_counts_digest: str
    """Notices data that was made again under the same name, and came out differently."""
    sample_order: str
    """Runs that share it draw the same sequence of samples."""
    first_sample: int
    settings: dict[str, Any]


class PrecisionChoice(Record):
    """What `train.precision: auto` took for the steps after `step`."""

    step: int
    instruction_set: str | None
    """None for fp32."""
    speedups: dict[str, float]
    """Each 16-bit candidate's measured speed over fp32's."""

    def __str__(self) -> str:
        name = self.instruction_set
        return f"{number_format(name)} products on {name}" if name else "fp32"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def log(self) -> Path:
        """Every attempt appends to it."""
        return self.path / "train.log"

    @property
    def tokenizer(self) -> Path:
        return self.path / "tokenizer"

    @property
    def lock(self) -> Path:
        """Rank 0 holds it, so two launches never write the same run."""
        return self.path / ".lock"

    @property
    def description(self) -> Path:
        return self.path / "run.json"

    @property
    def started(self) -> bool:
        return self.description.exists()

    def facts(self) -> RunFacts:
        return RunFacts.model_validate(read_json(self.description))

    def write_facts(self, facts: RunFacts) -> None:
        write_json(self.description, facts.model_dump(mode="json"))

    @property
    def precision(self) -> Path:
        return self.path / "precision.json"

    def precision_choices(self) -> list[PrecisionChoice]:
        """Oldest first. There are several only if the run moved to another kind of processor."""
        path = self.precision
        choices = read_json(path)["choices"] if path.exists() else []
        return [PrecisionChoice.model_validate(choice) for choice in choices]

    def write_precision_choices(self, choices: list[PrecisionChoice]) -> None:
        write_json(self.precision, {"choices": [c.model_dump() for c in choices]})

    @property
    def collectives(self) -> Path:
        return self.path / "collectives.json"

    def collective_verdicts(self) -> dict[str, dict[str, bool]]:
        """For each layout, which collectives the MPI library was faster at."""
        return read_json(self.collectives)["left_to_mpi"] if self.collectives.exists() else {}

    def write_collective_verdicts(self, verdicts: dict[str, dict[str, bool]]) -> None:
        write_json(self.collectives, {"left_to_mpi": verdicts})

    def outcome(self) -> dict[str, Any] | None:
        """Why the last launch ended before the last step: its `state` and `message`."""
        path = self.path / "outcome.json"
        return read_json(path) if path.exists() else None

    def write_outcome(self, state: Literal["paused", "failed"] | None, message: str = "") -> None:
        path = self.path / "outcome.json"
        if state is None:
            path.unlink(missing_ok=True)
            return
        write_json(path, {"state": state, "message": message})
        with self.log.open("a", encoding="utf-8") as file:
            file.write(f"{time.strftime('%F %T')} {state.upper()} {message}\n")

    def divergence(self) -> dict[str, Any] | None:
        """At which `step` the last launch gave up on numbers that were not finite, and `how`."""
        path = self.path / "diverged.json"
        return read_json(path) if path.exists() else None

    def write_divergence(self, found: dict[str, Any] | None) -> None:
        if found is None:
            (self.path / "diverged.json").unlink(missing_ok=True)
        else:
            write_json(self.path / "diverged.json", found)

    def checkpoint(self, step: int) -> Path:
        return self.path / "checkpoints" / f"step-{step:08d}"

    def checkpoints(self) -> list[int]:
        """The steps that have a checkpoint, oldest first."""
        names = (path.name for path in self.path.glob("checkpoints/step-*"))
        return sorted(int(name[5:]) for name in names if re.fullmatch(r"step-\d{8,}", name))

    def drafts(self) -> list[Path]:
        """What a save or a deletion has left unfinished."""
        return list(self.path.glob("checkpoints/.draft-*"))

    def remove_drafts(self) -> None:
        for draft in self.drafts():
            remove(draft)
