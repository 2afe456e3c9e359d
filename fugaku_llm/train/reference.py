"""Training with no DeepSpeed, no collectives and none of our kernels, to compare layouts with."""

from typing import Any

import numpy as np
import torch

from fugaku_llm.config.train import TrainSettings
from fugaku_llm.kernels.plain import Kernels
from fugaku_llm.model.architecture import Architecture
from fugaku_llm.model.layers import Blueprint, share_of, whole_model
from fugaku_llm.model.weights import WeightSource
from fugaku_llm.shards.data import Samples
from fugaku_llm.train.learning_rate import LearningRateSchedule


def _muon_step(weight: Any, momentum: torch.Tensor, train: TrainSettings, lr: float) -> None:
    """Without the shortcuts of `optimizers/muon.py`."""
    direction = weight.grad.lerp(momentum.lerp_(weight.grad, 1 - train.momentum), train.momentum)
    sizes = share_of(weight).matrix.fused or (len(weight),)
    rounds = torch.arange(len(weight)).view(-1, sum(sizes))
    for rows in (part.flatten() for part in rounds.split(sizes, 1)):
        x = direction[rows] / direction[rows].norm().clamp(min=1e-7)
        for _ in range(5):
            gram = x @ x.T
            x = 3.4445 * x + (-4.7750 * gram + 2.0315 * gram @ gram) @ x
        kept = weight.data[rows] * (1 - lr * train.weight_decay)
        weight.data[rows] = kept - lr * 0.2 * max(x.shape) ** 0.5 * x


def train_in_one_process(
    architecture: Architecture,
    train: TrainSettings,
    dropout: float,
    weights: WeightSource,
    samples: Samples,
) -> list[tuple[float, float]]:
    """Each step's loss and gradient norm, with the global batch in one piece."""
    model = whole_model(
        Blueprint(architecture, Kernels(), dropout=dropout, seed=train.seed, z_loss=train.z_loss)
    )
    for parameter in model.parameters():
        for region, values in share_of(parameter).tiles(0, parameter.detach().view(-1)):
            values.copy_(weights.read(region))
    by_muon = [
        each
        for each in model.parameters()
        if train.optimizer == "muon" and share_of(each).matrix.group == "blocks"
    ]
    momenta = {each: torch.zeros_like(each) for each in by_muon}
    groups = [
        {"params": [each], "weight_decay": train.weight_decay * share_of(each).matrix.decays}
        for each in model.parameters()
        if each not in momenta
    ]
    optimizer = torch.optim.AdamW(groups, betas=train.betas, eps=train.eps)
    schedule, history = LearningRateSchedule.of(train, architecture.context), []
    for step in range(schedule.steps):
        first = step * train.global_batch
        tokens = torch.from_numpy(np.stack([samples(first + n) for n in range(train.global_batch)]))
        loss = model((tokens[:, :-1], tokens[:, 1:], torch.tensor([first])))
        model.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), train.clip or torch.inf)
        for group in optimizer.param_groups:
            group["lr"] = schedule.rate(step + 1)
        optimizer.step()
        for weight, momentum in momenta.items():
            _muon_step(weight, momentum, train, schedule.rate(step + 1))
        history.append((loss.item(), norm.item()))
    return history
