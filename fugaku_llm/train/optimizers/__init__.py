"""Update rules. The optimizers of `train/engine/` own the buffers, and hand them to a rule."""

from fugaku_llm.config.train import TrainSettings
from fugaku_llm.model.matrix import Matrix
from fugaku_llm.train.optimizers.adamw import AdamW
from fugaku_llm.train.optimizers.rule import UpdateRule


def rule_for(matrix: Matrix, train: TrainSettings) -> UpdateRule:
    return AdamW(train.betas, train.eps, train.weight_decay if matrix.decays else 0.0)
