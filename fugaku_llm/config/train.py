"""The `train` section."""

from typing import Annotated, Literal

from pydantic import Field

from fugaku_llm.config.base import Count, NonNegative, Positive, Section, Share, Whole

Beta = Annotated[Share, Field(lt=1)]

# These say how and where a run proceeds, not what it computes, so a run survives editing them.
PLACEMENT_KEYS = (
    "micro_batch",
    "threads",
    "kernels",
    "device",
    "save_every",
    "save_every_minutes",
    "keep_checkpoints",
    "eval_every",
    "eval_batches",
    "max_skipped_steps",
    "time_limit_minutes",
)


DECAY_KEYS = ("decay_steps", "decay_tokens", "decay_share", "decay_weights")


class RateFactors(Section):
    """What `lr` is multiplied by outside the blocks' matrices. These groups always use AdamW."""

    embedding: Positive = 1.0
    """Positions, and the token embedding unless it is tied."""
    head: Positive = 1.0
    """The output layer, tied or not."""
    vectors: Positive = 1.0
    """Norms and biases."""

    def of(self, group: str) -> float:
        return getattr(self, group, 1.0)


class TrainSettings(Section):
    steps: Whole = 300
    """Optimizer steps. With 0, the model of `init_from` is used as it is, or references scored."""
    tokens: Count | None = None
    """The run's length in tokens, instead of `steps`. Rounded up to a whole step."""
    global_batch: Count = 8
    """Samples in one step, over all ranks."""
    micro_batch: Count | None = None
    """Samples in one forward pass. By default the most, up to 4, that the layout allows."""
    lr: Positive = 2e-3
    """The peak learning rate."""
    lr_factors: RateFactors = RateFactors()
    """Other rates for the embedding, the output layer and the vectors."""
    schedule: Literal["cosine", "wsd"] = "cosine"
    """`wsd` is warm-up, a stable rate and a final linear decay. Such a run can be made longer."""
    min_lr: NonNegative | None = None
    """The rate at which the decay ends. By default a tenth of `lr`, or 0 under `wsd`."""
    warmup_steps: Whole | None = None
    """Steps of linear warm-up. By default a tenth of the run, or 30 under `wsd`."""
    warmup_tokens: Whole | None = None
    """The warm-up in tokens, instead of `warmup_steps`."""
    decay_share: Share = 0.2
    """wsd: the share of the run that the final decay takes."""
    decay_steps: Whole | None = None
    """wsd: the decay in steps, instead of `decay_share`."""
    decay_tokens: Whole | None = None
    """wsd: the decay in tokens, instead of `decay_share`."""
    decay_weights: dict[str, NonNegative] | None = Field(default=None, min_length=1)
    """wsd: the sources' weights during the decay, by name. Those left out are not read."""
    optimizer: Literal["adamw", "muon"] = "adamw"
    """`muon` takes the blocks' matrices, and leaves the rest to AdamW."""
    momentum: Beta = 0.95
    """Muon's momentum."""
    weight_decay: NonNegative = 0.1
    """Weights shrink by `lr` times this in a step. Biases and norms are spared."""
    betas: tuple[Beta, Beta] = (0.9, 0.95)
    """AdamW's two momentum factors."""
    eps: Positive = 1e-8
    """AdamW's epsilon."""
    clip: NonNegative = 1.0
    """The largest gradient norm. 0 turns clipping off."""
    z_loss: Annotated[NonNegative, Field(le=0.1)] = 0.0
    """Also minimise this times (log Z)², which keeps logits small. 1e-4 is usual."""
    document_mask: bool = False
    """Tokens attend only within their own document."""
    seed: Annotated[Whole, Field(lt=2**32)] = 1
    """Decides the initial weights, the sample order and the dropout masks."""
    precision: Literal["fp32", "auto", "bf16", "fp16"] = "fp32"
    """`auto` multiplies in 16 bits where that measures faster, and keeps fp32 weights.

    `bf16` and `fp16` make the weights 16-bit too, on PyTorch's kernels.
    """

    threads: Count = 1
    """Threads of each rank."""
    kernels: Literal["tuned", "torch"] = "tuned"
    """Our C kernels, or PyTorch's."""
    device: Literal["cpu", "cuda"] = "cpu"
    """`cuda` uses one GPU a rank, with PyTorch's kernels and NCCL."""
    save_every: Count = 100
    """Steps between checkpoints."""
    save_every_minutes: Positive | None = 30.0
    """Also save when the last checkpoint is this old."""
    keep_checkpoints: Count = 3
    """How many of the newest checkpoints stay on disk."""
    eval_every: Whole = 100
    """Steps between held-out losses. 0 turns them off."""
    eval_batches: Count = 2
    """Global batches of each source behind those losses."""
    max_skipped_steps: Count = 20
    """Stop after this many steps in a row with a non-finite gradient."""
    time_limit_minutes: Positive | None = None
    """Save and stop before one launch has run this long. Slurm's own limit is always heeded."""

    def steps_for(self, tokens: int, context: int) -> int:
        return -(-tokens // (self.global_batch * context))

    def total_steps(self, context: int) -> int:
        return self.steps_for(self.tokens, context) if self.tokens else self.steps
