"""DeepSpeed's own ZeRO, which serves stages 2 and 3, 16-bit weights and PyTorch's kernels."""

from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from fugaku_llm.kernels.plain import Kernels
from fugaku_llm.train.engine.optimizer import Fragment, Optimizer
from fugaku_llm.train.optimizers.rule import Update, UpdateRule, WholeMatrixRule

_SCALER_FIELDS = ("cur_scale", "cur_iter", "last_overflow_iter")


class _Place(NamedTuple):
    flat: Tensor
    span: slice
    start: int
    """Within the flattened parameter."""
    rule: UpdateRule


class DeepSpeedZero(Optimizer):
    """ZeRO wraps this, and puts this rank's flat fp32 partitions in place of the parameters."""

    def wrapped_by(self, zero: Any) -> None:
        self._zero, self._stage_3 = zero, hasattr(zero, "fp32_partitioned_groups_flat")
        # During a step, ZeRO shows only one group at a time.
        self._rules = [group["rule"] for group in self.param_groups]
        # The loop stops such a run itself, with a message instead of a bare Exception.
        zero.loss_scaler.raise_error_at_min_scale = False

    def _values(self, flat: Tensor, rule: UpdateRule) -> dict[str, Tensor]:
        if not self.state[flat]:
            self.state[flat] = {kind: torch.zeros_like(flat) for kind in rule.state}
        return {"weight": flat.detach(), **self.state[flat]}

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """On gradients that ZeRO has reduced, unscaled and clipped."""
        # Flat runs stay on PyTorch's fused kernels, and whole matrices take the run's own.
        update = Update(Kernels(), self.lr, self.updates + 1, scale=1)
        for group in self.param_groups:
            for flat in group["params"]:
                if isinstance(rule := group["rule"], WholeMatrixRule):
                    self._apply(cast(UpdateRule, rule), update, flat, self._gradients_in(flat))
                else:
                    weight, *state = self._values(flat, rule).values()
                    rule.apply(update, weight, flat.grad, *state)

    def _gradients_in(self, flat: Any) -> dict[Any, Tensor]:
        places = ((parameter, self._place_of(parameter)) for parameter in self._parameters)
        grad = flat.grad
        return {p: grad[place.span] for p, place in places if place and place.flat is flat}

    def begin_step(self) -> float:
        return self._zero.loss_scale

    def grad_norm(self) -> float | None:
        return None if self._zero.overflow else float(self._zero._global_grad_norm)

    def _place_of(self, parameter: Any) -> _Place | None:
        zero = self._zero
        if self._stage_3:
            index, offset, length = zero.grad_position[zero.get_param_id(parameter)]
            group, start = zero.sub_group_to_group_id[index], self._grid.data_parallel_id * length
            flat = zero.fp32_partitioned_groups_flat[index]
        elif mapping := parameter._hp_mapping:
            group, start = mapping.param_group_index, mapping.lp_fragment_address.start
            offset, length = mapping.hp_fragment_address.start, mapping.hp_fragment_address.numel
            flat = zero.single_partition_of_fp32_groups[group]
        else:
            return None
        return _Place(flat, slice(offset, offset + length), start, self._rules[group])

    def fragment_of(self, parameter: Any) -> Fragment | None:
        if not (place := self._place_of(parameter)):
            return None
        values = self._values(place.flat, place.rule)
        return Fragment(place.start, {kind: each[place.span] for kind, each in values.items()})

    def publish_weights(self) -> None:
        if not self._stage_3:
            self._zero.update_lp_params()
            return
        self._zero._partition_all_parameters()
        for index in range(len(self._zero.fp32_partitioned_groups_flat)):
            self._zero._reassign_or_swap_out_partitioned_parameters(index)

    def counters(self) -> dict[str, Any]:
        scaler = self._zero.loss_scaler
        fields = {field: getattr(scaler, field) for field in _SCALER_FIELDS if scaler.dynamic}
        return super().counters() | {"loss_scaler": fields}

    def restore_counters(self, counters: dict[str, Any]) -> None:
        super().restore_counters(counters)
        vars(self._zero.loss_scaler).update(counters["loss_scaler"])
