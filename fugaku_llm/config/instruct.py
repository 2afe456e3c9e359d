"""The `instruct` section."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from fugaku_llm.config.base import Count, KeyProblem, Name, Positive, Section, Share, Text
from fugaku_llm.config.merging import merge
from fugaku_llm.config.parallel import ParallelSettings
from fugaku_llm.config.sources import SourceSettings, Texts
from fugaku_llm.config.train import DECAY_KEYS, TrainSettings

_NOT_INHERITED = {
    *("steps", "tokens", "lr", "min_lr", "warmup_steps", "warmup_tokens", "schedule"),
    *(*DECAY_KEYS, "document_mask"),
}
_NOT_FOR_TUNING = {
    "tokens": "tuning is measured in instruct.epochs or instruct.train.steps.",
    "warmup_tokens": "give the warm-up of tuning as warmup_steps.",
    "decay_tokens": "give the decay of tuning as decay_steps or decay_share.",
    "decay_weights": "tuning reads all its examples alike. Remove the key.",
    "document_mask": "without instruct.pack, a sample holds one example anyway. Remove the key.",
    "eval_batches": "tuning scores every held-out example. Set instruct.heldout_examples.",
}


class FieldNames(Section):
    """What a data set calls its fields, where the usual names do not fit."""

    instruction: Text | None = None
    """By default `instruction`, `prompt` or `question`."""
    input: Text | None = None
    """Text that follows the instruction. By default `input` or `context`."""
    response: Text | None = None
    """By default `output`, `response`, `completion` or `answer`."""
    messages: Text | None = None
    """A list of chat messages. By default `messages`, `conversations` or `conversation`."""


class InstructionSource(Section):
    """One set of instructions, with its own held-out examples. Give `path`, `url` or `dataset`."""

    name: Name
    """Names its held-out loss."""
    licence: str | None = None
    """Shown on the model card."""
    path: Text | None = None
    """A file, a folder or a glob."""
    url: Texts = []
    """One address or several."""
    sha256: Texts = []
    """url: one checksum for each address."""
    dataset: Text | None = None
    """A data set's name on the Hugging Face Hub, or a local folder."""
    subset: Text | None = None
    """dataset: its configuration."""
    split: Text = "train"
    """dataset: the split to read."""
    revision: Text | None = None
    """dataset: a branch, tag or commit."""
    data_files: Texts = []
    """dataset: globs that choose among its files."""
    format: Literal["jsonl", "json", "csv", "parquet"] | None = None
    """path, url: by default each file's extension decides."""
    encoding: Text = "auto"
    """path, url: as for a source of text."""
    columns: Texts = []
    """path, url: the columns' names, for CSV that has no header."""
    quoting: bool | None = None
    """path, url: as for a source of text."""
    fields: FieldNames = FieldNames()
    """The records' field names, if they are unusual."""
    ignore_fields: Texts = []
    """Fields of records or messages to leave unread, such as `label` or `thinking`."""

    @property
    def files(self) -> SourceSettings:
        """The same files as a source of text, whose downloaders and readers then serve."""
        return SourceSettings.model_validate(
            self.identity(without=("fields", "ignore_fields", "columns"))
        )

    @model_validator(mode="before")
    @classmethod
    def _needs_keys(cls, given: Any) -> Any:
        if isinstance(given, str):
            raise ValueError(f"expected keys, as in {{name: my-instructions, path: {given}}}")
        return given

    @model_validator(mode="after")
    def _names_its_files(self) -> Self:
        _ = self.files
        return self


class InstructSettings(Section):
    sources: list[InstructionSource] = Field(min_length=1)
    """Dolly-style or chat-message records."""
    epochs: Positive = 2.0
    """Passes over the examples, unless `instruct.train.steps` is given."""
    pack: bool = False
    """Fill each sample with several examples, which then see each other, instead of padding."""
    heldout_share: Annotated[Share, Field(le=0.5)] = 0.05
    """The share of each source's prompts that is scored before and after tuning, and not learnt."""
    heldout_examples: Count = 500
    """The most prompts that a source holds out."""
    train: dict[str, JsonValue] = {}
    """Keys of `train` to change for tuning. `lr` defaults to a tenth of pretraining's."""
    parallel: dict[str, JsonValue] = {}
    """Keys of `parallel` to change for tuning."""

    def training(self, pretraining: TrainSettings) -> TrainSettings:
        """Pretraining's settings under a schedule of their own. Epochs are not yet steps."""
        inherited = pretraining.model_dump(exclude=_NOT_INHERITED) | {"lr": pretraining.lr / 10}
        return TrainSettings.model_validate(merge(inherited, self.train))

    def layout(self, pretraining: ParallelSettings) -> ParallelSettings:
        # Another number of ranks forms another torus, and other stages hold other layers.
        stale = {"shape"} if self.parallel.keys() & {"tensor", "pipeline", "data"} else set()
        if "pipeline" in self.parallel and not isinstance(pretraining.recompute, bool):
            stale.add("recompute")
        if self.parallel.keys() & {"pipeline", "schedule"}:
            stale.add("chunks")
        return ParallelSettings.model_validate(
            pretraining.model_dump(exclude=stale) | self.parallel
        )

    @field_validator("train", "parallel", mode="before")
    @classmethod
    def _may_be_empty(cls, given: Any) -> Any:
        return {} if given is None else given

    @field_validator("train")
    @classmethod
    def _holds_training_keys(cls, given: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if not TrainSettings.model_validate(given).steps:
            raise KeyProblem("steps", "tuning needs a step. For none, remove `instruct`.")
        for key in sorted(given.keys() & _NOT_FOR_TUNING.keys()):
            raise KeyProblem(key, _NOT_FOR_TUNING[key])
        return given

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        names = [source.name.lower() for source in self.sources]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise KeyProblem("sources", f"two sources are named '{twice}'. Rename one.")
        if "steps" in self.train and "epochs" in self.model_fields_set:
            raise KeyProblem("epochs", "instruct.train.steps says the same thing. Keep one.")
        return self
