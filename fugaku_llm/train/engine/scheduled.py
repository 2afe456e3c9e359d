"""DeepSpeed's pipeline engine, running our list of passes in place of its own."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import accumulate, chain
from typing import Any, cast

import torch
from torch import Tensor

from fugaku_llm.kernels.plain import Errands, Kernels
from fugaku_llm.model.layers import Blueprint, MicroBatch, Table, chunk_layers
from fugaku_llm.train.engine.base import weighted
from fugaku_llm.train.engine.mail import Mail
from fugaku_llm.train.engine.optimizer import Optimizer
from fugaku_llm.train.engine.passes import Order, Pass, Schedule
from fugaku_llm.train.engine.workarounds import deepspeed

Actions = list[Callable[[], None]]


class Chunks(deepspeed.PipelineModule):
    """Builds only this stage's layers. DeepSpeed wants those side by side, so they go by stage."""

    def __init__(
        self, blueprint: Blueprint, schedule: Schedule, recomputing: tuple[int, ...], topology: Any
    ) -> None:
        owners = schedule.owners
        chunks = chunk_layers(blueprint, schedule.blocks, [each in recomputing for each in owners])
        stages = [
            list(chain(*(chunks[chunk] for chunk in schedule.chunks_of(stage))))
            for stage in range(schedule.stages)
        ]
        self.parts = [0, *accumulate(map(len, stages))]
        # Within one stage, tied layers simply hold the same parameter.
        tied = blueprint.architecture.tied and owners[0] != owners[-1]
        specs = [
            deepspeed.pipe.TiedLayerSpec("tokens", layer.func, *layer.args)
            if tied and issubclass(cast(type, layer.func), Table)
            else deepspeed.pipe.LayerSpec(layer.func, *layer.args)
            for layer in chain(*stages)
        ]
        super().__init__(specs, topology=topology)
        built = iter(self.forward_funcs)
        self._layers = {
            chunk: [next(built) for _ in chunks[chunk]]
            for chunk in schedule.chunks_of(self.stage_id)
        }

    def _partition_layers(self, method: str) -> None:
        self._set_bounds(self.parts[self.stage_id], self.parts[self.stage_id + 1])

    def forward(self, batch: Any, chunk: int) -> Any:
        for layer in self._layers[chunk]:
            batch = layer(batch)
        return batch


class ScheduledEngine(deepspeed.PipelineEngine):
    """DeepSpeed still scales the loss, reduces gradients and steps. Call `follow` before use."""

    _loss_stage = -1
    total_loss: Any

    def follow(
        self,
        schedule: Schedule,
        mail: Mail,
        kernels: Kernels,
        optimizer: Optimizer,
        hidden_errands: Errands | None,
    ) -> None:
        """The tensor ranks run `hidden_errands` while they sum a gradient."""
        self._schedule, self._mail, self._kernels, self._own = schedule, mail, kernels, optimizer
        self._loss_stage, self._hidden = schedule.owners[-1], hidden_errands
        self._splits = schedule.splits
        self._graphs: dict[tuple[int, int], tuple[Tensor, Tensor]] = {}
        self._errands: dict[tuple[int, int], Errands] = {}
        orders = schedule.orders[self.stage_id]
        ending = self._exec_reduce_tied_grads, self._exec_reduce_grads, self._exec_optimizer_step
        self._training = [*self._actions(orders), *ending]
        self._scoring = self._actions(order for order in orders if order[1].kind == "forward")

    def _actions(self, orders: Iterable[Order]) -> Actions:
        run = {"forward": self._forward, "backward": self._backward, "weights": self._weights}
        receive = self._mail.expect
        actions = (partial(run[each.kind] if do == "run" else receive, each) for do, each in orders)
        return [*actions, self._mail.flush]

    def mean_loss(
        self, batches: Iterator[MicroBatch], factors: Iterator[float | None], training: bool
    ) -> float:
        """The targets travel down the pipeline, so only its first stage reads data."""
        self._batches, self._factors = batches, factors
        return float(self.train_batch() if training else self.eval_batch(None))

    def _train_schedule(self) -> Actions:
        return self._training

    def _inference_schedule(self, micro_batches: int) -> Actions:
        return self._scoring

    def _exec_schedule(self, actions: Actions) -> None:
        self.fwd_outputs: list[Tensor] = []
        for action in actions:
            action()

    def is_last_stage(self) -> bool:
        return self.stage_id == self._loss_stage % self.num_stages

    def _loss_stage_global_rank(self) -> int:
        return self.grid.stage_to_global(self._loss_stage)

    def _backward_prologue_per_tensor(self, grad: Tensor) -> Tensor:
        """Only the loss is divided by the number of micro-batches, which `backward` does."""
        return grad

    def _forward(self, each: Pass) -> None:
        batch = self._mail.take(each) if each.chunk else next(self._batches)
        values, training = batch[0], torch.is_grad_enabled()
        if each.chunk:
            values.requires_grad_(training)
        result = deepspeed.DeepSpeedEngine.forward(self, batch, each.chunk)
        if taker := self._schedule.successor(each):
            self._mail.send(taker, result)
            result = result[0]
        else:
            result = weighted(result, next(self._factors))
            self.fwd_outputs.append(result.detach())
            self.total_loss = result.detach() + (self.total_loss if each.micro_batch else 0)
        if training:
            self._graphs[each[1:]] = values, result

    def _backward(self, each: Pass) -> None:
        values, result = self._graphs.pop(each[1:])
        errands = self._errands.setdefault(each[1:], []) if self._splits else self._hidden
        self._kernels.postpone_weight_gradients(errands)
        self._listen_if_last(each)
        if each.chunk == len(self._schedule.owners) - 1:
            deepspeed.DeepSpeedEngine.backward(self, result)
        else:
            self._running_engine_backward = True
            result.backward(*self._mail.take(each))
            self._running_engine_backward = False
        if taker := self._schedule.successor(each):
            self._mail.send(taker, [cast(Tensor, values.grad)])
        run_errands(self._hidden or [])

    def _weights(self, each: Pass) -> None:
        self._listen_if_last(each)
        run_errands(self._errands.pop(each[1:]))

    def _listen_if_last(self, each: Pass) -> None:
        last = each.micro_batch == self.micro_batches - 1
        self._kernels.announce_gradients(self._own.gradient_is_complete if last else None)


def run_errands(errands: Errands) -> None:
    """Each gives up its operands as soon as it is done."""
    with torch.no_grad():
        while errands:
            errands.pop(0)()
