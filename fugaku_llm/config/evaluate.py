"""The `evaluate` section."""

import re
from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, JsonValue, model_validator

from fugaku_llm.config.base import Count, KeyProblem, Name, Positive, Section, Share, Text, Whole

HELDOUT_KEYS = ("heldout_tokens", "prompts")
"""The keys that decide held-out scores and samples."""

FORMULA_SIGNS = tuple("=+-@＝＋－＠")

READY_TASKS = ("jcommonsenseqa", "blimp", "jblimp", "jsquad", "gsm8k")
"""The benchmarks that can be read from local files."""


def _short_for(key: str) -> BeforeValidator:
    return BeforeValidator(lambda given: {key: given} if isinstance(given, str) else given)


def _endpoint(url: str) -> str:
    # The message must not repeat the address, which may hold a key.
    if not re.fullmatch(r"https?://[^\s/@?#]+(/[^\s?#]*)?", url):
        raise ValueError(
            "expected an address such as https://api.openai.com/v1, with no password or query. "
            "A key belongs in the environment variable that `key_variable` names."
        )
    return url.rstrip("/").removesuffix("/chat/completions")


def _variable(name: str) -> str:
    if not re.fullmatch("[A-Z_][A-Z0-9_]*", name):
        raise ValueError(
            "expected the name of an environment variable, such as OPENAI_API_KEY, not the key."
        )
    return name


class TaskSettings(Section):
    name: Name
    """jcommonsenseqa, blimp, jblimp, jsquad, gsm8k, or any task or group of lm-eval."""
    path: str | None = None
    """Its file, folder or glob, in the published form. Without it, the Hub's copy is scored."""
    shots: Whole | None = None
    """Solved examples before each question. By default the task's own number."""
    shots_path: Text | None = None
    """The file that they come from. By default the training file in `path`, or the Hub's."""
    limit: Count | None = None
    """Score only this many examples, the first of the task or of each of its subtasks."""
    score: bool | None = None
    """Whether to score it. By default yes, unless it has a `path` and is none of the five above."""
    trust_code: bool = False
    """Allow a task that runs the model's programs, or a metric's code from the Hub."""

    @property
    def ready(self) -> bool:
        return self.name.lower() in READY_TASKS

    @property
    def scored(self) -> bool:
        return (self.ready or not self.path) if self.score is None else self.score

    @model_validator(mode="after")
    def _keys_apply(self) -> Self:
        if self.shots_path and not (self.ready and self.path):
            raise KeyProblem("shots_path", f"needs a `path`, and one of {', '.join(READY_TASKS)}.")
        if self.shots and self.name.lower() in ("blimp", "jblimp"):
            raise KeyProblem("shots", f"{self.name} compares bare sentences. Remove the key.")
        if self.score is None and not self.scored and (self.limit or self.shots is not None):
            raise KeyProblem(
                "name",
                f"only {', '.join(READY_TASKS)} are scored from a `path`. To score lm-eval's "
                f"'{self.name}' on the Hub's data, add `score: true`.",
            )
        return self


class ReferenceSettings(Section):
    model: Text
    """A causal language model: its name on the Hugging Face Hub (NAME@REVISION), or its folder."""
    name: Text | None = None
    """What the tables call it. By default `model`."""
    trust_code: bool = False
    """Run the Python code that comes with the model."""

    @property
    def label(self) -> str:
        return self.name or self.model

    @model_validator(mode="after")
    def _stays_text(self) -> Self:
        if self.label.lstrip().startswith(FORMULA_SIGNS):
            raise KeyProblem(
                "name",
                f"a spreadsheet would take {self.label!r} in the table of scores for a formula. "
                "Give a name that starts with a letter or digit.",
            )
        return self


class JudgeSettings(Section):
    url: Annotated[str, AfterValidator(_endpoint)]
    """An OpenAI-compatible endpoint, such as https://api.openai.com/v1."""
    model: Text
    """The judge's name at that endpoint."""
    key_variable: Annotated[str, AfterValidator(_variable)] | None = None
    """The environment variable that holds the key. Without it, no key is sent."""
    prompts: Text | None = None
    """FastChat's `judge_prompts.jsonl`, or a file of its form. By default our own wording."""
    reference_answers: Text | None = None
    """Answers in FastChat's format, against which math, reasoning and coding are judged."""
    options: dict[str, JsonValue] = {}
    """Fields of each request, over `temperature: 0` and `max_tokens: 2048`. null removes one."""
    concurrency: Count = 4
    """Requests under way at once."""
    requests_per_minute: Positive | None = None
    """The most requests to start in a minute."""
    timeout_seconds: Positive = 300
    """How long to wait for one verdict."""
    retries: Whole = 8
    """Further attempts at a request that timed out or was turned away."""
    max_missing: Share = 0.05
    """The share of answers that may stay unrated. Beyond it, or with none rated, the job fails."""
    check_first: bool = True
    """Check the key and send one small request when the run starts."""

    def accepts(self, rated: int, missing: int) -> bool:
        return rated > 0 and missing <= self.max_missing * (rated + missing)


class MtBenchSettings(Section):
    questions: Text | None = None
    """A file of questions in FastChat's format. By default Japanese MT-Bench's 80 are fetched."""
    limit: Count | None = None
    """Answer only this many questions, taking the categories in turn."""
    max_tokens: Count = 1024
    """The longest answer."""
    judge: JudgeSettings | None = None
    """Who rates the answers. Without one, they are written and stay unscored."""


def _switch(given: Any) -> Any:
    return ({} if given else None) if isinstance(given, bool) else given


class EvaluateSettings(Section):
    heldout_tokens: Count = 50_000
    """The most held-out tokens to score for each source, in evenly spaced windows."""
    prompts: list[str] = ["日本の", "The history of", "def"]
    """Beginnings that the model continues for the report."""
    tasks: list[Annotated[TaskSettings, _short_for("name")]] = []
    """Benchmarks to score. The `decontaminate` stage keeps their items out of the corpus."""
    precision: Literal["fp32", "auto"] = "fp32"
    """Of benchmarks' likelihoods. `auto` takes 16-bit products where they are faster."""
    checkpoints: list[Whole] = []
    """Earlier steps to score as well. Training saves and keeps their checkpoints."""
    references: list[Annotated[ReferenceSettings, _short_for("model")]] = []
    """Other models to score on the same benchmarks."""
    mt_bench: Annotated[MtBenchSettings | None, BeforeValidator(_switch)] = None
    """Japanese MT-Bench. `true` switches it on with its defaults."""

    @model_validator(mode="after")
    def _references_can_be_told_apart(self) -> Self:
        if self.references and not any(task.scored for task in self.tasks):
            raise KeyProblem("references", "there is no benchmark in evaluate.tasks to score.")
        for label, uses in Counter(reference.label for reference in self.references).items():
            if uses > 1 or re.fullmatch(r"base|instruct|step-\d+", label):
                raise KeyProblem("references", f"the name '{label}' is taken. Give another `name`.")
        return self
