"""Update rules. The optimizers of `train/engine/` own the buffers, and hand them to a rule."""

from fugaku_llm.config.train import TrainSettings
from fugaku_llm.model.matrix import Matrix
from fugaku_llm.train.optimizers.adamw import AdamW
from fugaku_llm.train.optimizers.muon import Muon
from fugaku_llm.train.optimizers.rule import UpdateRule


def rule_for(matrix: Matrix, train: TrainSettings) -> UpdateRule:
    if matrix.group == "blocks" and train.optimizer == "muon":
        return Muon(train.momentum, train.weight_decay)
    factor = train.lr_factors.of(matrix.group)
    # Every group decays at the pace that `lr` sets.
    decay = train.weight_decay / factor if matrix.decays else 0.0
    return AdamW(train.betas, train.eps, decay, factor)
