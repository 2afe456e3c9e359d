"""Our ZeRO 1 against DeepSpeed's own, which `kernels: torch` still runs."""

from dataclasses import dataclass

import numpy as np
import pytest

from fugaku_llm.config.parallel import ParallelSettings
from fugaku_llm.config.train import TrainSettings
from fugaku_llm.model.gpt2 import GPT2
from fugaku_llm.train.launch.supervisor import launch

MODEL = GPT2(layers=2, hidden=12, heads=2, context=8, vocab_size=101)


def sample(number):
    return np.random.default_rng(number).integers(101, size=9)


@dataclass(frozen=True)
class BothWays:
    train: TrainSettings
    parallel: ParallelSettings

    def __call__(self, rank):
        return {kernels: self.run(kernels) for kernels in ("tuned", "torch")}

    def run(self, kernels):
        from fugaku_llm.model.weights import RandomWeights
        from fugaku_llm.train.trainer import Trainer

        trainer = Trainer(MODEL, self.train.model_copy(update={"kernels": kernels}), self.parallel)
        trainer.load(RandomWeights(MODEL, 1, 0.05))
        module, steps = trainer.engine.deepspeed.module, []
        for number in range(6):
            # One step's loss is made infinite, and so are its gradients.
            gain = module.forward_funcs[-2].weight.data
            before = gain.clone()
            if number == 2:
                gain.fill_(np.inf)
            step = trainer.step(sample)
            if number == 2:
                gain.copy_(before)
                trainer.kernels.weights_changed()
            steps.append((step.loss, step.grad_norm))
        master, weights = next(trainer.state.tiles("weight")).values, next(module.parameters())
        return {
            "steps": steps,
            "tiles": [str(tile.region) for tile in trainer.state.tiles("exp_avg")],
            "updates": trainer.state.counters()["updates"],
            "master_is_a_copy": master.data_ptr() != weights.data_ptr(),
        }


@pytest.mark.parametrize(("data", "clip"), [(1, 0.1), (3, 0)])
def test_takes_and_skips_the_same_steps_without_a_master_copy(data, clip, workdir):
    train = TrainSettings(steps=6, global_batch=6, micro_batch=1, clip=clip, lr=1e-2)
    parallel = ParallelSettings(data=data)
    result = launch(BothWays(train, parallel), train, parallel)
    ours, stock = result["tuned"], result["torch"]
    assert ours["steps"][2][1] is None and ours["updates"] == stock["updates"] == 5
    np.testing.assert_allclose(*(np.array(r["steps"], float) for r in (ours, stock)), rtol=1e-4)
    assert ours["tiles"] == stock["tiles"]
    # When DeepSpeed drops its copy, see whether ours is still needed.
    assert stock["master_is_a_copy"] and not ours["master_is_a_copy"]
