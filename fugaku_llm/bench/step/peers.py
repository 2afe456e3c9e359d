"""The same training step in plain PyTorch, written to be as fast as it can be."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from fugaku_llm.bench.compute import Shape
from fugaku_llm.bench.step.gpt2 import LeanGPT, TransformersGPT
from fugaku_llm.bench.step.llama import LeanLlama, TransformersLlama
from fugaku_llm.config.train import TrainSettings

MODELS: dict[str, dict[str, Callable[[Shape], nn.Module]]] = {
    "gpt2": {"lean": LeanGPT, "transformers": TransformersGPT},
    "llama": {"lean": LeanLlama, "transformers": TransformersLlama},
}
"""By family and peer. Each maps inputs and targets to their mean loss."""


def training_step(
    model: nn.Module, train: TrainSettings, *, compiled: bool
) -> Callable[[Tensor], float]:
    """From one step's [samples, context + 1] tokens to its loss."""
    parameters = list(model.parameters())
    optimizer = torch.optim.AdamW(
        parameters, train.lr, train.betas, train.eps, train.weight_decay, fused=True
    )
    forward = torch.compile(model) if compiled else model

    def step(tokens: Tensor) -> float:
        batches, total = tokens.split(train.micro_batch), 0.0
        for batch in batches:
            loss = forward(batch[:, :-1].contiguous(), batch[:, 1:].contiguous()) / len(batches)
            loss.backward()
            total += loss.item()
        nn.utils.clip_grad_norm_(parameters, train.clip, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        return total

    return step
