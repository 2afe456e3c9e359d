"""One rank on a whole node: its packages, and each kernel library's results and speed."""

import time
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fugaku_llm.config.parallel import ParallelSettings
from fugaku_llm.config.train import TrainSettings
from fugaku_llm.diagnostics.probe import examine
from fugaku_llm.errors import UserError
from fugaku_llm.kernels.block_sizes import tuned_library
from fugaku_llm.kernels.build import number_format
from fugaku_llm.kernels.library import Heads, Library
from fugaku_llm.kernels.native import supported_instruction_sets
from fugaku_llm.kernels.select import measure_peak
from fugaku_llm.model.gpt2 import GPT2
from fugaku_llm.planner.core import time_core
from fugaku_llm.planner.workload import Workload
from fugaku_llm.train.launch.exchange import Rank

_HEADS, _SECONDS = 4, 0.5


def _attention(qkv: Tensor) -> Tensor:
    """Each head's query, key and value lie side by side."""
    query, key, value = qkv.unflatten(2, (_HEADS, 3, -1)).permute(3, 0, 2, 1, 4)
    mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True)
    return mixed.transpose(1, 2).flatten(2)


def largest_error(library: Library) -> float:
    """Of a layer's products and of attention, relative to PyTorch's in double precision."""
    random = torch.Generator().manual_seed(0)
    x, grad = (torch.randn(331, n, generator=random).to(library.activation) for n in (768, 256))
    weight = torch.randn(389, 768, generator=random)
    out, log_sums = library.attention(x[None], Heads(_HEADS), None)
    back = library.attention_gradient(grad[None], x[None], out, log_sums, Heads(_HEADS), None)
    exact = x.double().requires_grad_()
    mixed = _attention(exact[None])
    (slopes,) = torch.autograd.grad(mixed, exact, grad[None].double())
    pairs = [
        (library.gemm(x, weight.T), exact @ weight.T.double()),
        (library.gemm(x.T, grad), exact.T @ grad.double()),
        (out, mixed),
        (back[0], slopes),
    ]
    errors = torch.stack([(found - right).norm() / right.norm() for found, right in pairs])
    return errors.nan_to_num(1.0).max().item()


def _flops(library: Library) -> float:
    """In a layer's three products. At 48 threads they are about those of a large model's rank."""
    width = max(768, 54 * library.threads)
    x = torch.ones(min(2048, 256 * library.threads), width, dtype=library.activation)
    weight, seconds, rounds = torch.ones(width, width), 0.0, -1
    while seconds < _SECONDS:
        started = time.perf_counter()
        for a, b in ((x, weight.T), (x, weight), (x.T, x)):
            library.gemm(a, b)
        # The first round maps memory.
        seconds, rounds = seconds + (time.perf_counter() - started) * (rounds >= 0), rounds + 1
    return 6 * len(x) * width**2 * rounds / seconds


def try_node(rank: Rank) -> dict[str, Any]:
    threads, found = torch.get_num_threads(), examine()
    if found.kernels is None:
        return {"installation": found.model_dump(), "kernels": {}}
    kernels: dict[str, dict[str, Any]] = {}
    for name in supported_instruction_sets()[:1] + supported_instruction_sets(narrow=True):
        try:
            library = tuned_library(threads, name)[0]
        except UserError as error:
            kernels[name] = {"problem": str(error)}
            continue
        measured = {"error": largest_error(library), "flops": _flops(library)}
        kernels[name] = {"format": number_format(name), **measured}
    model = GPT2(layers=1, hidden=768, heads=12, context=768, vocab_size=512)
    work = Workload(model, TrainSettings(threads=threads), ParallelSettings(data=1))
    core = time_core(work, threads)
    return {
        "installation": found.model_dump() | {"peak_flops": measure_peak(threads)},
        "kernels": kernels,
        "threads": threads,
        "bytes_per_second": core.bytes_per_second,
        "call_seconds": core.call_seconds,
    }
