"""The same training step in plain PyTorch, written to be as fast as it can be."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from fugaku_llm.bench.compute import Shape
from fugaku_llm.bench.step.gpt2 import LeanGPT, TransformersGPT
from fugaku_llm.bench.step.llama import LeanLlama, TransformersLlama
from fugaku_llm.config.train import TrainSettings
from fugaku_llm.model.weights import Region, WeightSource

MODELS: dict[str, dict[str, Any]] = {
    "gpt2": {"lean": LeanGPT, "transformers": TransformersGPT},
    "llama": {"lean": LeanLlama, "transformers": TransformersLlama},
}
"""By family and peer. Each maps inputs and targets to their mean loss, and its `renamed` gives one
of our parameters in its own names and order."""


def build_peer(peer: str, shape: Shape, weights: WeightSource) -> nn.Module:
    """With the weights of the trainer's first tensor rank."""
    model = MODELS[shape.model.family][peer](shape)
    unset = dict(model.named_parameters())
    for name, matrix in shape.model.matrices().items():
        values = weights.read(Region(name, *matrix.share(0, shape.tensor)))
        values = values[:, 0] if matrix.vector else values
        for theirs, part in model.renamed(shape, name, values).items():
            unset.pop(theirs).data.copy_(part)
    assert not unset, f"{peer} has weights that the trainer lacks: {list(unset)}"
    return model


def training_step(
    model: nn.Module, train: TrainSettings, *, compiled: bool, autocast: bool
) -> Callable[[Tensor], tuple[float, float]]:
    """From one step's [samples, context + 1] tokens to its loss and its gradient's norm."""
    parameters = list(model.parameters())
    groups: list[dict[str, Any]] = [
        {"params": [p for p in parameters if p.dim() == 2]},
        {"params": [p for p in parameters if p.dim() == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(
        groups, train.lr, train.betas, train.eps, train.weight_decay, fused=True
    )
    forward = torch.compile(model) if compiled else model

    def step(tokens: Tensor) -> tuple[float, float]:
        batches, total = tokens.split(train.micro_batch), 0.0
        for batch in batches:
            with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
                loss = forward(batch[:, :-1].contiguous(), batch[:, 1:].contiguous()) / len(batches)
            loss.backward()
            total += loss.item()
        norm = nn.utils.clip_grad_norm_(parameters, train.clip, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        return total, float(norm)

    return step
