"""DeepSpeed still has every undocumented name that we use. Run this first when upgrading it."""

import inspect
from dataclasses import dataclass
from operator import attrgetter

import pytest

from fugaku_llm.config.parallel import ParallelSettings
from fugaku_llm.config.train import TrainSettings
from fugaku_llm.model.gpt2 import GPT2
from fugaku_llm.train.launch.supervisor import launch

SCALER = ["cur_scale", "cur_iter", "last_overflow_iter", "dynamic", "raise_error_at_min_scale"]
ANY_ZERO = ["overflow", "loss_scale", "_global_grad_norm", *(f"loss_scaler.{n}" for n in SCALER)]
OPTIMIZER = {
    1: [*ANY_ZERO, "single_partition_of_fp32_groups", "update_lp_params"],
    3: [
        *ANY_ZERO,
        *("fp32_partitioned_groups_flat", "grad_position", "get_param_id", "sub_group_to_group_id"),
        *("_partition_all_parameters", "_reassign_or_swap_out_partitioned_parameters"),
    ],
}
# Setting or overriding a name that has gone would fail silently.
SET_OR_OVERRIDDEN = {
    "PipelineEngine": [
        *("pipeline_enable_backward_allreduce", "_exec_schedule", "_running_engine_backward"),
        *("_train_schedule", "_inference_schedule", "_loss_stage_global_rank", "is_last_stage"),
        *("_backward_prologue_per_tensor", "fwd_outputs", "total_loss"),
    ],
    "PipelineModule": ["_partition_layers", "_set_bounds"],
    "runtime.zero.stage_1_and_2.DeepSpeedZeroOptimizer": ["_hp_mapping"],
    "runtime.fp16.loss_scaler.DynamicLossScaler": ["raise_error_at_min_scale"],
    "runtime.utils": ["tensor_model_parallel", "ds_pipe_replicated"],
}
ADVICE = "DeepSpeed has changed under fugaku_llm/train/engine/."


@dataclass(frozen=True)
class Missing:
    train: TrainSettings
    parallel: ParallelSettings

    def __call__(self, rank):
        from fugaku_llm.train.trainer import Trainer

        model = GPT2(layers=1, hidden=8, heads=1, context=4, vocab_size=10)
        zero, missing = Trainer(model, self.train, self.parallel).engine.deepspeed.optimizer, []
        for name in [*OPTIMIZER[self.parallel.zero], "no_such_name"]:
            try:
                attrgetter(name)(zero)
            except AttributeError:
                missing.append(name)
        return missing


@pytest.mark.parametrize("zero", OPTIMIZER)
def test_zero_has_every_name_that_we_read(zero):
    train, parallel = TrainSettings(precision="fp16"), ParallelSettings(data=1, zero=zero)
    assert launch(Missing(train, parallel), train, parallel) == ["no_such_name"], ADVICE


@pytest.mark.parametrize("owner", SET_OR_OVERRIDDEN)
def test_deepspeed_heeds_every_name_that_we_set(owner):
    from fugaku_llm.train.engine.workarounds import deepspeed

    source = inspect.getsource(attrgetter(owner)(deepspeed))
    assert [name for name in SET_OR_OVERRIDDEN[owner] if name not in source] == [], ADVICE
