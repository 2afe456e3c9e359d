"""A whole config, and the checks that span its sections."""

from collections import Counter
from typing import Literal, Self

from pydantic import JsonValue, model_validator

from fugaku_llm.config.base import KeyProblem, Name, Section
from fugaku_llm.config.evaluate import EvaluateSettings
from fugaku_llm.config.export import ExportSettings
from fugaku_llm.config.instruct import InstructSettings
from fugaku_llm.config.model import ModelSettings
from fugaku_llm.config.parallel import ParallelSettings, layout_problem
from fugaku_llm.config.site import SiteSettings
from fugaku_llm.config.sources import SourceSettings
from fugaku_llm.config.stages import CorpusSettings, StageSettings
from fugaku_llm.config.tokenizer import TokenizerSettings
from fugaku_llm.config.train import TrainSettings
from fugaku_llm.errors import suggest


class Settings(Section):
    name: Name
    """Results appear under `results/<name>/`."""
    recipe: Literal["fugaku", "modern"] = "fugaku"
    """Defaults: `fugaku` has these, and `modern` [its own](training.md#the-modern-recipe)."""
    sweep: dict[str, list[JsonValue]] = {}
    """Lists of values by dotted key. Every combination is [a run](workflow.md#sweeps)."""
    sources: list[SourceSettings]
    """Where the text comes from."""
    stages: list[StageSettings]
    """Cleaning stages, in order. A source may carry its own list."""
    corpus: CorpusSettings = CorpusSettings()
    """Held-out text, and how the corpus is cut into jobs."""
    tokenizer: TokenizerSettings = TokenizerSettings()
    """Training, merging or supplying the tokenizer."""
    model: ModelSettings = ModelSettings()
    """The model's shape, or the weights to start from."""
    train: TrainSettings = TrainSettings()
    """The schedule, the optimizer and checkpoints."""
    parallel: ParallelSettings = ParallelSettings()
    """How the model and the batch are divided among ranks."""
    instruct: InstructSettings | None = None
    """Instruction tuning after pretraining."""
    export: ExportSettings = ExportSettings()
    """GGUF and the model card."""
    evaluate: EvaluateSettings = EvaluateSettings()
    """Held-out scores, benchmarks and MT-Bench."""
    site: SiteSettings = SiteSettings()
    """Your account and interpreters on a cluster."""
    corrections: bool = True
    """Redo stored results that an earlier version got wrong. false keeps them, to finish a run."""

    @property
    def learns_from_sources(self) -> bool:
        return bool(self.train.steps or self.tokenizer.extend)

    @property
    def only_references(self) -> bool:
        """Whether it has no model of its own, and only scores others'."""
        return not (self.train.steps or self.model.init_from)

    def stages_of(self, source: SourceSettings) -> list[StageSettings]:
        return self.stages if source.stages is None else source.stages

    @model_validator(mode="after")
    def _step_zero_has_weights(self) -> Self:
        if not self.model.init_from:
            random = "step 0 has random weights. Name a model in model.init_from, or"
            needs_model = self.instruct or self.evaluate.mt_bench or self.evaluate.checkpoints
            if not self.train.steps and (needs_model or not self.evaluate.references):
                raise KeyProblem("train.steps", f"{random} train for a step or more.")
            if 0 in self.evaluate.checkpoints:
                raise KeyProblem("evaluate.checkpoints", f"{random} remove the 0.")
        return self

    @model_validator(mode="after")
    def _weights_fit_the_sources(self) -> Self:
        decay, names = self.train.decay_weights or {}, [source.name for source in self.sources]
        if decay and self.train.schedule != "wsd":
            raise KeyProblem("train.decay_weights", "this needs `schedule: wsd`.")
        for name in decay:
            if name not in names:
                problem = f"no source is named '{name}'. {suggest(name, names)}"
                raise KeyProblem("train.decay_weights", problem)
        if decay and not any(decay.values()):
            raise KeyProblem("train.decay_weights", "give at least one source a weight above 0.")
        if self.sources and all(source.weight == 0 for source in self.sources):
            raise KeyProblem("sources", "give at least one source a weight above 0.")
        return self

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        if self.learns_from_sources and not self.sources:
            need = "training and tokenizer.extend need at least one source."
            hint = " To score only the references, set train.steps: 0."
            raise KeyProblem("sources", need + hint * bool(self.evaluate.references))
        # Some file systems ignore case, and each name becomes a folder.
        for name, uses in Counter(source.name.lower() for source in self.sources).items():
            if uses > 1:
                raise KeyProblem("sources", f"{uses} sources are named '{name}'. Rename one.")
        train, model = self.train, self.model
        if train.min_lr is not None and train.min_lr > train.lr:
            raise KeyProblem("train.min_lr", f"{train.min_lr} is above train.lr ({train.lr}).")
        layers, heads = model.layers, model.heads
        if layers and heads and (problem := layout_problem(self.parallel, train, layers, heads)):
            raise problem
        return self
