"""The training loop, as every rank runs it."""

import logging
import math
import time
from collections import deque
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from fugaku_llm.config.parallel import chunk_count, schedule_text
from fugaku_llm.errors import UserError
from fugaku_llm.kernels.select import measure_peak
from fugaku_llm.kernels.tuned import TunedKernels
from fugaku_llm.progress import Progress, log, notify, start_logging
from fugaku_llm.store.locks import FileLock
from fugaku_llm.tokenizer import load_tokenizer
from fugaku_llm.train.checkpoints.index import METRICS
from fugaku_llm.train.checkpoints.manager import CheckpointManager
from fugaku_llm.train.contest import keep_the_faster_collectives
from fugaku_llm.train.divergence import rise
from fugaku_llm.train.engine.schedules import name_in_effect
from fugaku_llm.train.launch.exchange import Rank
from fugaku_llm.train.machine import peak_memory_bytes, precision_warning
from fugaku_llm.train.metrics import MetricsWriter, read_metrics
from fugaku_llm.train.precision import agree_on_products
from fugaku_llm.train.rank_sync import from_rank_zero
from fugaku_llm.train.save_timer import SaveTimer
from fugaku_llm.train.software import describe_software
from fugaku_llm.train.tasks.base import Task
from fugaku_llm.train.trainer import DTYPES, Samples, Step, Trainer

_STEPS_UNTIL_WARNING = 20


class Loop:
    def __init__(self, rank: Rank, task: Task, deadline: float | None) -> None:
        self._rank, self._task, settings = rank, task, task.settings
        self._train, self._leads = settings.train, rank.number == 0
        start_logging(
            task.folder.log if self._leads else None,
            level=logging.INFO if self._leads else logging.ERROR,
        )
        if self._leads:
            self._claim_folder()
        self._architecture, self._data = from_rank_zero(task.open)
        self._products = agree_on_products(settings.train, task.folder)
        self._trainer = Trainer(
            self._architecture,
            settings.train,
            settings.parallel,
            settings.model.dropout,
            uneven=self._data.uneven,
            instruction_set=self._products,
            boundaries=self._boundaries() if settings.train.document_mask else (),
        )
        # A longer run goes on from the last stable step.
        stable = self._trainer.schedule.stable_steps if task.trunk else None
        self._kept_steps = (*task.kept_steps, *([stable] if stable else []))
        layout = f"{settings.parallel}, ZeRO {settings.parallel.zero}"
        self._checkpoints = CheckpointManager(
            self._trainer,
            task.folder,
            run=task.artifact.digest,
            layout=layout,
            keep=settings.train.keep_checkpoints,
            spared=self._kept_steps,
        )
        self._clock = SaveTimer(settings.train.save_every_minutes, deadline)
        self._peak: float | None = None
        if self._leads:
            self._describe()
        keep_the_faster_collectives(self._trainer.engine, task.folder, layout)
        if self._leads:
            self._checkpoints.start_deleting_drafts()
        resumed = self._checkpoints.resume()
        if resumed is None:
            self._trainer.load(task.first_weights(self._architecture))
        self._first_loss: float | None = None
        self._recent_losses: deque[float] | None = deque(maxlen=_STEPS_UNTIL_WARNING)
        self._metrics = self._open_metrics(resumed) if self._leads else None

    def _claim_folder(self) -> None:
        lock = FileLock(self._task.folder.lock)
        if not lock.acquire():
            notify("Waiting for an earlier launch of this run to end.")
            lock.acquire(wait=True)

    def _boundaries(self) -> tuple[int, ...]:
        roles = from_rank_zero(lambda: load_tokenizer(self._task.folder.tokenizer).roles)
        return roles.end, *roles.lead

    def _describe(self) -> None:
        train, parallel = self._train, self._task.settings.parallel
        log.info(
            "Training %s parameters in %s for %s steps of %s tokens, on %s, ZeRO %d.",
            f"{self._architecture.parameters:,}",
            "mixed precision" if self._products else train.precision.replace("auto", "fp32"),
            f"{self._trainer.schedule.steps:,}",
            f"{train.global_batch * self._architecture.context:,}",
            parallel,
            parallel.zero,
        )
        log.info(
            "Kernels: %s. Threads a rank: %d.", self._trainer.kernels.description, train.threads
        )
        if parallel.pipeline > 1:
            chunks = chunk_count(parallel, self._architecture.layers)
            log.info(
                "Pipeline: %s.", schedule_text(name_in_effect(self._architecture, parallel), chunks)
            )
            tuned = isinstance(self._trainer.kernels, TunedKernels)
            if parallel.schedule == "zero_bubble" and not tuned:
                log.warning("PyTorch's kernels cannot split the backward pass. Use interleaved.")
        log.info("Collectives: %s.", self._rank.collectives)
        log.info("Software: %s.", describe_software("torch", "deepspeed"))
        if train.device == "cpu":
            self._peak = measure_peak(train.threads, self._products) * parallel.ranks
            if warning := precision_warning(train.precision, DTYPES[train.precision]):
                log.warning("%s", warning)

    def _open_metrics(self, resumed: Path | None) -> MetricsWriter:
        folder = self._task.folder
        if resumed is None and folder.metrics.exists() and folder.metrics.stat().st_size:
            log.warning("An earlier attempt left no checkpoint, so training restarts from step 0.")
        earlier = read_metrics(resumed / METRICS) if resumed else []
        self._first_loss = earlier[0]["loss"] if earlier else None
        return MetricsWriter(folder, earlier)

    def run(self) -> int:
        """Train until the last step or a reason to stop. Returns the steps done and saved."""
        trainer, steps = self._trainer, self._trainer.schedule.steps
        first_sample = from_rank_zero(lambda: self._task.folder.facts().first_sample)
        with trainer.feeder.reading_ahead(
            lambda number: self._data.sample(first_sample + number),
            range(trainer.steps_done, steps),
        ) as samples:
            return self._take_steps(samples)

    def _take_steps(self, samples: Samples) -> int:
        trainer, steps = self._trainer, self._trainer.schedule.steps
        at_both_ends = self._task.scored_before_and_after
        eval_every = self._train.eval_every or (steps if at_both_ends else 0)
        before = {}
        if at_both_ends and not trainer.steps_done:
            # Kept in the first row of the metrics, which every checkpoint carries.
            before = self._heldout_losses("heldout_before")
        with Progress(self._task.verb, steps, "step", done=trainer.steps_done) as progress:
            stop = False
            self._clock.start()
            while trainer.steps_done < steps and not stop:
                step = trainer.step(samples)
                row, stop, overdue = self._share(step)
                if trainer.steps_done == 1:
                    row |= before
                if self._due(eval_every):
                    row |= self._heldout_losses("heldout")
                if self._metrics:
                    self._metrics.write(row)
                    self._watch(step.loss)
                progress.advance(note=f"loss {step.loss:.3f}")
                if trainer.skipped_in_a_row:
                    self._note_skip(step)
                if trainer.steps_done == steps:
                    self._check_result(row, samples)
                # During a run of skipped steps the weights may be the cause: keep the older saves.
                periodic = (
                    overdue or self._due(self._train.save_every)
                ) and step.grad_norm is not None
                if periodic or stop or trainer.steps_done in (*self._kept_steps, steps):
                    self._save()
        return trainer.steps_done

    def _due(self, interval: int) -> bool:
        done = self._trainer.steps_done
        return interval > 0 and (done % interval == 0 or done == self._trainer.schedule.steps)

    def _share(self, step: Step) -> tuple[dict[str, Any], bool, bool]:
        """The step's row of metrics, whether to stop, and whether a save is overdue."""
        trainer = self._trainer
        # Rank 0's clock alone counts, as the hosts' clocks may differ.
        stop = self._rank.stop_requested() or (self._leads and self._clock.must_stop())
        overdue = self._leads and self._clock.save_overdue()
        highest = self._reduce(
            [stop, overdue, peak_memory_bytes(trainer.device)], dist.ReduceOp.MAX
        )
        times = self._reduce([step.seconds, step.communication_seconds, step.idle_seconds])
        seconds, communication, idle = (total / dist.get_world_size() for total in times)
        tokens = self._train.global_batch * self._architecture.context
        flops = tokens * self._architecture.flop_per_token / seconds
        row = {
            "step": trainer.steps_done,
            "loss": step.loss,
            "grad_norm": step.grad_norm,
            "lr": step.lr,
            "tokens": trainer.steps_done * tokens,
            "seconds": seconds,
            "compute_seconds": seconds - communication - idle,
            "communication_seconds": communication,
            "idle_seconds": idle,
            "tokens_per_second": tokens / seconds,
            "share_of_peak": flops / self._peak if self._peak else None,
            "peak_memory_bytes": int(highest[2]),
            "loss_scale": step.loss_scale,
            "skipped_steps": trainer.skipped,
            "time": time.time(),
        }
        return row, bool(highest[0]), bool(highest[1])

    def _reduce(self, values: list[Any], operation: Any = dist.ReduceOp.SUM) -> list[float]:
        tensor = torch.tensor(values, dtype=torch.float64, device=self._trainer.device)
        dist.all_reduce(tensor, operation)
        return tensor.tolist()

    def _heldout_losses(self, label: str) -> dict[str, float]:
        sets = self._data.heldout_sets(self._train.global_batch, self._train.eval_batches)
        trainer, losses = self._trainer, {}
        for each in sets:
            with trainer.feeder.reading_ahead(each.samples, range(each.batches)) as samples:
                losses[each.source] = trainer.evaluate(samples, each.batches)
        if losses:
            listed = ", ".join(f"{name} {loss:.3f}" for name, loss in losses.items())
            log.info("Held-out loss at step %d: %s", self._trainer.steps_done, listed)
        return {f"{label}/{name}": loss for name, loss in losses.items()}

    def _watch(self, loss: float) -> None:
        """Warn once, while stopping can still save hours."""
        if (recent := self._recent_losses) is None or not math.isfinite(loss):
            return
        self._first_loss = self._first_loss or loss
        recent.append(loss)
        vocab_size = self._architecture.vocab_size
        if len(recent) == recent.maxlen and rise(self._first_loss, [min(recent)], vocab_size):
            self._recent_losses = None
            log.warning(
                "At step %d the loss has stayed above its start for %d steps. If it does not "
                "fall, stop and lower %s.lr.",
                *(self._trainer.steps_done, len(recent), self._task.section),
            )

    def _note_skip(self, step: Step) -> None:
        trainer = self._trainer
        scale = f" at loss scale {step.loss_scale:g}" if self._train.precision == "fp16" else ""
        log.warning("Step %d is skipped: its gradient is not finite%s.", trainer.steps_done, scale)
        if trainer.skipped_in_a_row >= self._train.max_skipped_steps:
            raise self._diverged(
                f"{trainer.skipped_in_a_row} steps in a row had a non-finite gradient "
                f"(train.max_skipped_steps), up to step {trainer.steps_done}."
            )

    def _check_result(self, row: dict[str, Any], samples: Samples) -> None:
        """Before the last checkpoint, with which the run would count as finished."""
        trainer = self._trainer
        # The step's own loss is from before its update.
        after = [loss for key, loss in row.items() if key.startswith("heldout/")]
        losses = [row["loss"], *(after or [trainer.evaluate(samples, 1)])]
        if not from_rank_zero(lambda: all(map(math.isfinite, losses))):
            raise self._diverged(f"The loss is not finite at the last step, {trainer.steps_done}.")
        if trainer.skipped == trainer.steps_done:
            raise self._diverged("Every step had a non-finite gradient, so nothing was learnt.")

    def _diverged(self, how: str) -> UserError:
        section, advice = self._task.section, ""
        found = {"step": self._trainer.steps_done, "how": how}
        from_rank_zero(lambda: self._task.folder.write_divergence(found))
        if self._train.precision in ("bf16", "fp16") or self._products:
            advice = f", or set {section}.precision to fp32"
        if section == "train" and from_rank_zero(self._task.folder.checkpoints):
            advice += ": that is a new run, which model.init_from can start from a checkpoint"
        return UserError(
            f"The run has diverged. {how} The same settings would fail the same way. "
            f"Lower {section}.lr{advice}."
        )

    def _save(self) -> None:
        with self._clock.saving():
            self._checkpoints.save()
        log.info("Saved the checkpoint of step %d.", self._trainer.steps_done)
