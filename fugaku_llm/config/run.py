"""A whole config, and the checks that span its sections."""

from collections import Counter
from typing import Self

from pydantic import Field, model_validator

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


class Settings(Section):
    name: Name
    """Results appear under `results/<name>/`."""
    sources: list[SourceSettings] = Field(min_length=1)
    """Where the text comes from."""
    stages: list[StageSettings]
    """Cleaning stages, in order. A source may carry its own list."""
    corpus: CorpusSettings = CorpusSettings()
    """Held-out text, and how the corpus is cut into jobs."""
    tokenizer: TokenizerSettings = TokenizerSettings()
    """Training, merging or supplying the tokenizer."""
    model: ModelSettings = ModelSettings()
    """The GPT's shape, or the weights to start from."""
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

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        # Some file systems ignore case, and each name becomes a folder.
        name, uses = Counter(source.name.lower() for source in self.sources).most_common(1)[0]
        if uses > 1:
            raise KeyProblem("sources", f"{uses} sources are named '{name}'. Rename one.")
        train, model = self.train, self.model
        if train.min_lr is not None and train.min_lr > train.lr:
            raise KeyProblem("train.min_lr", f"{train.min_lr} is above train.lr ({train.lr}).")
        layers, heads = model.layers, model.heads
        if layers and heads and (problem := layout_problem(self.parallel, train, layers, heads)):
            raise problem
        return self
