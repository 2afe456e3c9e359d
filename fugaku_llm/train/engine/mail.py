"""What passes between the chunks of a pipeline. It travels while the ranks compute."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from fugaku_llm.model.layers import Blueprint
from fugaku_llm.train.engine.communication_timer import CommunicationTimer
from fugaku_llm.train.engine.passes import SENDS_UNDER_WAY, Pass, Schedule, tag_of


class Mail:
    """A forward pass takes a micro-batch, and a backward pass its gradient. Chunks address it."""

    def __init__(
        self,
        blueprint: Blueprint,
        micro_batch: int,
        schedule: Schedule,
        grid: Any,
        device: torch.device,
        timer: CommunicationTimer,
    ) -> None:
        model = blueprint.architecture
        self._shape, self._kernels = (micro_batch, model.context, model.hidden), blueprint.kernels
        self._like, self._timer = torch.empty(0, dtype=blueprint.dtype, device=device), timer
        self._schedule, self._stage = schedule, grid.get_stage_id()
        self._ranks = {stage: grid.stage_to_global(stage) for stage in range(schedule.stages)}
        self._group = grid.get_pipe_parallel_group()
        self._expected: dict[Pass, tuple[list[Tensor], list[Any]]] = {}
        self._kept: dict[Pass, Sequence[Tensor]] = {}
        self._sent = deque[tuple[list[Tensor], list[Any]]]()

    def _post(self, post: Any, tensors: list[Tensor], taker: Pass, peer: Any) -> list[Any]:
        address = self._ranks[peer], self._group, tag_of(taker)
        return [self._timer.time("communication", post, each, *address) for each in tensors]

    def send(self, taker: Pass, content: Sequence[Tensor]) -> None:
        values, *numbers = (each.detach() for each in content)
        if (peer := self._schedule.owners[taker.chunk]) == self._stage:
            self._kept[taker] = values, *numbers
            return
        tensors = [values.contiguous()]
        tensors += [torch.cat([each.flatten() for each in numbers])] if numbers else []
        self._finish_sends(SENDS_UNDER_WAY - 1)
        self._sent.append((tensors, self._post(dist.isend, tensors, taker, peer)))

    def expect(self, taker: Pass) -> None:
        """Each gets memory of its own, since postponed work may still need an earlier one."""
        tensors, forward = (
            [self._kernels.scratch(self._like, *self._shape)],
            taker.kind == "forward",
        )
        if forward:
            tensors.append(
                self._like.new_empty(self._shape[0] * self._shape[1] + 1, dtype=torch.long)
            )
        sender = self._schedule.sender(taker)
        self._expected[taker] = tensors, self._post(dist.irecv, tensors, taker, sender)

    def take(self, taker: Pass) -> Sequence[Tensor]:
        if taker in self._kept:
            return self._kept.pop(taker)
        tensors, works = self._expected.pop(taker)
        self._wait(works)
        if taker.kind == "backward":
            return tensors
        values, numbers = tensors
        return values, numbers[:-1].view(self._shape[:2]), numbers[-1:]

    def flush(self) -> None:
        """Returns once every stage has come this far, so the pipeline's drain counts as idle."""
        self._finish_sends(0)
        if self._group.size() > 1:
            self._timer.time("idle", dist.barrier, self._group)

    def _finish_sends(self, left: int) -> None:
        while len(self._sent) > left:
            self._wait(self._sent[0][1])
            self._sent.popleft()

    def _wait(self, works: list[Any]) -> None:
        for work in works:
            self._timer.time("idle", work.wait)
