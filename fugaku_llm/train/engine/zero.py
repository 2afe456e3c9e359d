"""One rank's part of the fp32 weights and Adam's moments, dug out of ZeRO's flat buffers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fugaku_llm.model.layers import share_of
from fugaku_llm.model.weights import Region
from fugaku_llm.train.engine.base import Engine

KINDS = ("weight", "exp_avg", "exp_avg_sq")
_SCALER_FIELDS = ("cur_scale", "cur_iter", "last_overflow_iter")


@dataclass(frozen=True)
class Tile:
    region: Region
    values: Tensor
    """A view: writing to it changes the optimizer's state."""
    replica: bool
    """Whether another tensor rank or pipeline stage holds the original."""


class OptimizerState:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._zero = engine, engine.optimizer
        self._weights_partitioned = engine.deepspeed.zero_optimization_stage() == 3
        self._flats: list[Tensor] = (
            self._zero.fp32_partitioned_groups_flat
            if self._weights_partitioned
            else self._zero.single_partition_of_fp32_groups
        )
        # Adam would make these at its first step, which is too late to load a checkpoint into.
        self._adam = self._zero.optimizer.state
        for flat in self._flats:
            moments = {kind: torch.zeros_like(flat) for kind in KINDS[1:]}
            self._adam[flat] = {"step": torch.zeros((), device=flat.device), **moments}

    def _fragment(self, parameter: Any) -> tuple[int, int, int, int] | None:
        """(flat buffer, offset in it, length, offset in the parameter) of this rank's part."""
        if self._weights_partitioned:
            index, offset, length = self._zero.grad_position[self._zero.get_param_id(parameter)]
            return index, offset, length, self._engine.grid.data_parallel_id * length
        if (mapping := parameter._hp_mapping) is None:
            return None
        here, there = mapping.hp_fragment_address, mapping.lp_fragment_address
        return mapping.param_group_index, here.start, here.numel, there.start

    def tiles(self, kind: str) -> Iterator[Tile]:
        first_tensor_rank = self._engine.grid.get_slice_parallel_rank() == 0
        for parameter in self._engine.deepspeed.module.parameters():
            if (fragment := self._fragment(parameter)) is None:
                continue
            index, offset, length, start = fragment
            flat = self._flats[index]
            buffer = flat.detach() if kind == "weight" else self._adam[flat][kind]
            replica = getattr(parameter, "ds_pipe_replicated", False) or not (
                parameter.tensor_model_parallel or first_tensor_rank
            )
            for region, values in share_of(parameter).tiles(start, buffer[offset:][:length]):
                yield Tile(region, values, replica)

    def publish_weights(self) -> None:
        """After writing to the weights' tiles: pass them to the model on every rank."""
        if not self._weights_partitioned:
            self._zero.update_lp_params()
            return
        self._zero._partition_all_parameters()
        for index in range(len(self._flats)):
            self._zero._reassign_or_swap_out_partitioned_parameters(index)

    def counters(self) -> dict[str, Any]:
        scaler = self._zero.loss_scaler
        fields = _SCALER_FIELDS if scaler.dynamic else ()
        return {
            "updates": int(self._adam[self._flats[0]]["step"]),
            "loss_scaler": {field: getattr(scaler, field) for field in fields},
        }

    def restore_counters(self, counters: dict[str, Any]) -> None:
        for flat in self._flats:
            self._adam[flat]["step"].fill_(counters["updates"])
        vars(self._zero.loss_scaler).update(counters["loss_scaler"])
