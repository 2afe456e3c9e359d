"""Who races to the loss, and each one's settings."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from fugaku_llm.config.load import load_settings, merge
from fugaku_llm.config.run import Settings
from fugaku_llm.train.tasks.pretraining import TrainPlan

OLD, TUNED, MODERN, LEAN = "fugaku", "fugaku-tuned", "modern", "lean-muon"
INGREDIENTS: dict[str, dict[str, Any]] = {
    "modern-with-adamw": {"train": {"optimizer": "adamw"}},
    "modern-with-gpt2": {"model": {"family": "gpt2"}},
    "modern-tied": {"model": {"tie_embeddings": True}},
    "modern-with-cosine": {"train": {"schedule": "cosine"}},
    "modern-with-gpt2-init": {"model": {"init": "gpt2"}},
    "modern-with-one-rate": {"train": {"lr_factors": {"embedding": 1, "head": 1, "vectors": 1}}},
}
_SIZES = {"model": {"layers", "hidden", "heads", "context"}, "train": {"global_batch"}}


@dataclass(frozen=True)
class Course:
    """What every contender is given."""

    data: TrainPlan
    sizes: dict[str, Any]
    steps: int
    """Of the run that sets the target."""
    instruction_set: str | None
    tuned_lr: float | None = None

    @classmethod
    def of(cls, data: TrainPlan, files: list[Path], instruction_set: str | None) -> Self:
        settings = load_settings(files, {"sweep": None})
        steps = settings.train.total_steps(settings.model.context or 1)
        return cls(data, settings.model_dump(include=_SIZES), steps, instruction_set)

    def products(self, name: str) -> str | None:
        return None if name in (OLD, TUNED) or name.endswith("-fp32") else self.instruction_set

    def settings(self, name: str, steps: int, seed: int) -> Settings:
        """For one process, which takes the whole batch at once."""
        batch = self.sizes["train"]["global_batch"]
        train = {"steps": steps, "seed": seed, "micro_batch": batch}
        train |= {"lr": self.tuned_lr} if name == TUNED else {}
        recipe = "fugaku" if name in (OLD, TUNED) else "modern"
        config = merge(self.sizes, {"recipe": recipe, "train": train, "parallel": {"data": 1}})
        return load_settings(overrides=merge(config, INGREDIENTS.get(name, {})))
