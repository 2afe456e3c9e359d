"""The `stages` list and the `corpus` section."""

import json
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from fugaku_llm.config.base import Count, KeyProblem, Section, Share
from fugaku_llm.config.quality import QualityOptions
from fugaku_llm.errors import suggest

_OneOrMore = BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
PiiKind = Literal["email", "phone", "ip", "card", "secret"]


class NormalizeOptions(Section):
    form: Literal["NFC", "NFKC", "none"] = "NFC"
    """Unicode form. NFKC also turns ＡＢＣ① into ABC1, and x² into x2."""


class LanguageOptions(Section):
    keep: Annotated[list[str], Field(min_length=1), _OneOrMore] | None = None
    """Language codes to keep, such as [ja, en]. By default the source's `language`."""
    min_share: Share = 0.5
    """How much of a document must be in those languages."""


class PiiOptions(Section):
    kinds: Annotated[list[PiiKind], Field(min_length=1), _OneOrMore] = list(get_args(PiiKind))
    """What to look for."""
    action: Literal["mask", "drop"] = "mask"
    """Replace each find by a placeholder such as <EMAIL>, or drop its document."""


class DedupOptions(Section):
    pass


class NearDedupOptions(Section):
    threshold: Annotated[Share, Field(ge=0.5)] = 0.75
    """The Jaccard similarity from which a document counts as a copy of an earlier one."""
    shingle: Annotated[Count, Field(le=64)] = 5
    """Characters per shingle."""


class DecontaminateOptions(Section):
    paths: Annotated[list[str], _OneOrMore] = []
    """Evaluation files to look for, beside those in `evaluate.tasks`."""
    overlap: Annotated[Count, Field(ge=20, le=1000)] = 50
    """Letters in a row that a document must share with a long test item. A kana or kanji
    counts as two."""


BUILT_IN_STAGES: dict[str, type[Section]] = {
    "normalize": NormalizeOptions,
    "language": LanguageOptions,
    "quality": QualityOptions,
    "pii": PiiOptions,
    "dedup": DedupOptions,
    "near_dedup": NearDedupOptions,
    "decontaminate": DecontaminateOptions,
}


class StageSettings(Section):
    """A stage's name alone, or `{use: name, option: value, ...}`."""

    model_config = ConfigDict(extra="allow")

    use: str
    """A built-in stage, "my_stages.py:function" or "package.module:function"."""

    @model_validator(mode="before")
    @classmethod
    def _expand_bare_name(cls, given: Any) -> Any:
        if isinstance(given, str):
            return {"use": given}
        if isinstance(given, dict) and "use" not in given:
            name = next((key for key in given if key in BUILT_IN_STAGES), "quality")
            raise ValueError(f"write a stage with options as {{use: {name}, option: value}}.")
        return given

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        if not self.is_built_in and ":" not in self.use:
            raise ValueError(
                f"unknown stage '{self.use}'. {suggest(self.use, BUILT_IN_STAGES)} "
                'Name a function of your own as "my_stages.py:function".'
            )
        for key, value in self.options.items():
            try:
                json.dumps(value, allow_nan=False, sort_keys=True)
            except (TypeError, ValueError):
                raise KeyProblem(key, f"put {value} in quotes to pass it as text.") from None
        return self

    @property
    def is_built_in(self) -> bool:
        return self.use in BUILT_IN_STAGES

    @property
    def options(self) -> dict[str, Any]:
        """A user's options as written; a built-in stage's validated, less those at default."""
        given = dict(self.model_extra or {})
        if self.is_built_in:
            return BUILT_IN_STAGES[self.use].model_validate(given).identity()
        return given


class CorpusSettings(Section):
    heldout_share: Annotated[Share, Field(le=0.5)] = 0.03
    """The share of each source's text to hold out, in whole documents. 0 holds out nothing."""
    heldout_bytes: Count = 10_000_000
    """The most text to aim for when holding out from one source."""
    heldout_by: Literal["cleaned", "original"] = "cleaned"
    """Which text's hash picks them. With `original`, runs that clean differently hold out much the
    same documents, and so can be compared."""
    heldout_apart: bool = False
    """Keep near copies on one side, and let no document be more than an eighth of what is held
    out. This reads all the text once more."""
    heldout_passages: bool = False
    """Hold out passages from a source that has too few short documents, such as one text file."""
    part_bytes: Count = 32_000_000
    """A source is cut into parts of about this size, one job each. Results do not depend on it."""
    max_parts: Annotated[Count, Field(le=10_000)] = 32
    """The most parts per source. A larger source gets larger parts."""
