"""Training with no DeepSpeed, no collectives and none of our kernels, to compare layouts with."""

import numpy as np
import torch

from fugaku_llm.config.train import TrainSettings
from fugaku_llm.kernels.plain import Kernels
from fugaku_llm.model.architecture import Architecture
from fugaku_llm.model.layers import Blueprint, share_of, whole_model
from fugaku_llm.model.weights import WeightSource
from fugaku_llm.shards.data import Samples
from fugaku_llm.train.learning_rate import LearningRateSchedule


def train_in_one_process(
    architecture: Architecture,
    train: TrainSettings,
    dropout: float,
    weights: WeightSource,
    samples: Samples,
) -> list[tuple[float, float]]:
    """Each step's loss and gradient norm, with the global batch in one piece."""
    model = whole_model(Blueprint(architecture, Kernels(), dropout=dropout, seed=train.seed))
    for parameter in model.parameters():
        for region, values in share_of(parameter).tiles(0, parameter.detach().view(-1)):
            values.copy_(weights.read(region))
    groups = [
        {"params": [each], "weight_decay": train.weight_decay * share_of(each).matrix.decays}
        for each in model.parameters()
    ]
    optimizer = torch.optim.AdamW(groups, betas=train.betas, eps=train.eps)
    schedule, history = LearningRateSchedule.of(train, architecture.context), []
    for step in range(schedule.steps):
        first = step * train.global_batch
        tokens = torch.from_numpy(np.stack([samples(first + n) for n in range(train.global_batch)]))
        loss = model((tokens[:, :-1], tokens[:, 1:], torch.tensor([first])))
        optimizer.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), train.clip or torch.inf)
        for group in optimizer.param_groups:
            group["lr"] = schedule.rate(step + 1)
        optimizer.step()
        history.append((loss.item(), norm.item()))
    return history
