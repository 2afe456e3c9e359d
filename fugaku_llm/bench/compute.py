"""What the compute suites share: the shapes, and their options."""

import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fugaku_llm.errors import UserError
from fugaku_llm.model.architecture import Architecture
from fugaku_llm.model.gpt2 import GPT2
from fugaku_llm.model.llama import Llama

if TYPE_CHECKING:
    from fugaku_llm.kernels.library import Library


@dataclass(frozen=True)
class Shape:
    """One micro-batch on one of `tensor` ranks that share each layer."""

    model: Architecture
    batch: int
    tensor: int = 1

    @property
    def tokens(self) -> int:
        return self.batch * self.model.context

    @property
    def flop(self) -> float:
        return self.model.flop_per_token * self.tokens / self.tensor

    def linear_layers(self) -> dict[str, tuple[int, int]]:
        """This rank's (inputs, outputs) of each."""
        layers = {}
        for name, matrix in self.model.block_matrices().items():
            if not matrix.vector:
                outputs, inputs = matrix.share(0, self.tensor)
                layers[name.removesuffix("_weight")] = len(inputs), len(outputs)
        head = self.model.hidden, self.model.vocab_size
        return layers | ({"head": head} if self.tensor == 1 else {})


def _llama(*, hidden: int, heads: int, **sizes: Any) -> Llama:
    return Llama(
        hidden=hidden, heads=heads, head_size=hidden // heads, tie_embeddings=True, **sizes
    )


SHAPES = {
    "tiny": Shape(GPT2(layers=4, hidden=256, heads=4, context=256, vocab_size=8192), 8),
    "small": Shape(GPT2(layers=6, hidden=512, heads=8, context=512, vocab_size=16384), 2),
    # A layer cannot train alone, so it gets the smallest vocabulary: 1.2% of the arithmetic.
    "13b": Shape(GPT2(layers=1, hidden=5184, heads=36, context=2048, vocab_size=768), 1, 6),
    "llama-tiny": Shape(
        _llama(layers=4, hidden=256, heads=4, kv_heads=2, mlp=688, context=256, vocab_size=8192), 8
    ),
    "smollm2": Shape(
        _llama(layers=30, hidden=576, heads=9, kv_heads=3, mlp=1536, context=512, vocab_size=49152),
        1,
    ),
    "llama-8b": Shape(
        _llama(
            layers=1, hidden=4096, heads=32, kv_heads=8, mlp=14336, context=2048, vocab_size=1024
        ),
        1,
        8,
    ),
}


def count(text: str) -> int:
    if not (text.isdecimal() and int(text) > 0):
        raise ArgumentTypeError(f"expected a whole number above 0, got {text!r}")
    return int(text)


def add_common_arguments(
    parser: ArgumentParser, shapes: list[str], rounds: str, precision: str = "fp32"
) -> None:
    parser.add_argument(
        "--precision",
        choices=["auto", "fp32"],
        default=precision,
        help=f"as train.precision (default: {precision})",
    )
    parser.add_argument("--threads", type=count, default=1, help="default: 1")
    parser.add_argument(
        "--shapes",
        nargs="+",
        choices=list(SHAPES),
        default=shapes,
        help="13b and llama-8b are one rank's share of a layer, at TP6 and TP8 "
        f"(default: {' '.join(shapes)})",
    )
    parser.add_argument("--rounds", type=count, default=3, help=f"{rounds} (default: 3)")


def our_library(arguments: Namespace) -> tuple["Library", str]:
    """The kernels that training would take, and words that say which."""
    from fugaku_llm.kernels import trial

    threads, cores = arguments.threads, len(os.sched_getaffinity(0))
    if threads > cores:
        raise UserError(f"--threads {threads} is more than the {cores} cores this process may use.")
    return trial.library_for(arguments.precision, threads)


def machine_facts(threads: int, kernels: str, peak: float) -> dict[str, Any]:
    import torch

    from fugaku_llm.kernels.block_sizes import processor

    return {
        "processor": processor(),
        "threads": threads,
        "kernels": kernels,
        "torch": torch.__version__,
        "peak_gflops": round(peak / 1e9, 1),
    }
