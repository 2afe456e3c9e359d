"""Saving, resuming and retention. Saving and resuming are collectives."""

import shutil
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch.distributed as dist
from safetensors.torch import save_file

from fugaku_llm.errors import UserError
from fugaku_llm.model.weights import WeightSource
from fugaku_llm.progress import log, notify
from fugaku_llm.store import sha256_of_file
from fugaku_llm.store.atomic import remove, sync
from fugaku_llm.store.mending import SET_ASIDE
from fugaku_llm.train.checkpoints.index import (
    METRICS,
    DamagedCheckpoint,
    Index,
    StoredFile,
    StoredTile,
    rank_file,
)
from fugaku_llm.train.checkpoints.reader import CheckpointReader
from fugaku_llm.train.crowds import RANKS_PER_FOLDER, crowds_files
from fugaku_llm.train.folder import RunFolder
from fugaku_llm.train.rank_sync import from_rank_zero, to_rank_zero
from fugaku_llm.train.stored_weights import StoredWeights
from fugaku_llm.train.trainer import Trainer


def verify_together(folder: Path) -> Index:
    """Each rank checks its share of the files, and all reach the same verdict."""

    def read() -> Index | DamagedCheckpoint:
        try:
            return Index.read(folder)
        except DamagedCheckpoint as error:
            return error

    index = from_rank_zero(read)
    if isinstance(index, DamagedCheckpoint):
        raise index
    findings = to_rank_zero(index.damage(folder, dist.get_rank(), dist.get_world_size()))
    if damage := from_rank_zero(lambda: next(filter(None, findings), None)):
        raise DamagedCheckpoint(damage)
    return index


def read_together(opener: Callable[[], WeightSource], index: Index) -> WeightSource:
    """Each rank reads for itself, unless that would be too many for the checkpoint's files."""
    crowded = crowds_files(dist.get_world_size(), len(index.files) - 1)
    return StoredWeights(opener) if crowded else opener()


@dataclass
class CheckpointManager:
    trainer: Trainer
    folder: RunFolder
    run: str
    layout: str
    keep: int
    spared: tuple[int, ...] = ()
    """Steps whose checkpoints stay, however old."""
    _deleting: threading.Thread | None = None

    def _own_tiles(self) -> list[StoredTile]:
        return [StoredTile.of(t.region, t.replica) for t in self.trainer.state.tiles("weight")]

    def save(self) -> None:
        final = self.folder.checkpoint(self.trainer.steps_done)
        draft = from_rank_zero(lambda: self._new_draft(final))
        name = rank_file(dist.get_rank())
        tensors = {
            StoredTile.of(tile.region, tile.replica).key(kind): tile.values
            for kind in self.trainer.state.kinds
            for tile in self.trainer.state.tiles(kind)
        }
        path = draft / name
        save_file(tensors, path)
        sync(path)
        sync(path.parent)
        stored = StoredFile(sha256=sha256_of_file(path), tiles=self._own_tiles())
        files = dict(to_rank_zero((name, stored)))
        from_rank_zero(lambda: self._commit(draft, final, files))

    def _new_draft(self, final: Path) -> Path:
        # The disk has room for one checkpoint more than is kept.
        if self._deleting:
            self._deleting.join()
        # A new name each time: on Fugaku a recreated path can look stale from other nodes.
        draft = final.with_name(f".draft-{time.time_ns()}")
        for rank in range(0, dist.get_world_size(), RANKS_PER_FOLDER):
            (draft / rank_file(rank)).parent.mkdir(parents=True)
        return draft

    def start_deleting_drafts(self) -> None:
        """For rank 0 alone. What is left when the ranks end, their supervisor deletes."""
        drafts = self.folder.drafts()
        self._deleting = threading.Thread(target=lambda: list(map(remove, drafts)), daemon=True)
        self._deleting.start()

    def _commit(self, draft: Path, final: Path, files: dict[str, StoredFile]) -> None:
        shutil.copyfile(self.folder.metrics, draft / METRICS)
        sync(draft / METRICS)
        Index(
            run=self.run,
            step=self.trainer.steps_done,
            skipped=self.trainer.skipped,
            skipped_in_a_row=self.trainer.skipped_in_a_row,
            optimizer=self.trainer.state.counters(),
            layout=self.layout,
            files=files | {METRICS: StoredFile(sha256=sha256_of_file(draft / METRICS))},
        ).write(draft)
        draft.rename(final)
        sync(final.parent)
        for step in set(self.folder.checkpoints()[: -self.keep]).difference(self.spared):
            # Renamed first, so that a kill leaves no half-deleted checkpoint under its own name.
            self.folder.checkpoint(step).rename(final.with_name(f".draft-old-{step}"))
        self.start_deleting_drafts()

    def resume(self) -> Path | None:
        """Load the newest good checkpoint, and return its folder. None if there never was one."""
        damaged: list[Path] = []
        for step in reversed(from_rank_zero(self.folder.checkpoints)):
            folder = self.folder.checkpoint(step)
            try:
                index = verify_together(folder)
            except DamagedCheckpoint as error:
                log.warning("The checkpoint of step %d is damaged: %s.", step, error)
                damaged.append(folder)
                continue
            self._load(folder, index)
            if damaged:
                log.warning("Going back to step %d, the last good checkpoint.", step)
                from_rank_zero(lambda: _set_aside(damaged))
            return folder
        if damaged:
            raise UserError(
                f"Every checkpoint in {damaged[0].parent} is damaged. Restore one from a backup, "
                "or delete that folder to train again from step 0."
            )
        return None

    def _load(self, folder: Path, index: Index) -> None:
        if index.run != self.run:
            raise UserError(
                f"{folder} belongs to another run (train-{index.run}). Move it away. To start "
                "from another run's weights, set model.init_from."
            )
        # Replicas can differ in their last bits, so an exact resume gives each rank its own back.
        own = rank_file(dist.get_rank())
        same = index.layout == self.layout and index.files[own].tiles == self._own_tiles()
        for kind in self.trainer.state.kinds:
            opener = partial(CheckpointReader, folder, index, kind, own if same else None)
            self.trainer.load(read_together(opener, index), kind)
        self.trainer.state.restore_counters(index.optimizer)
        self.trainer.steps_done = index.step
        self.trainer.skipped, self.trainer.skipped_in_a_row = index.skipped, index.skipped_in_a_row
        moved = "" if index.layout == self.layout else f", saved at {index.layout}"
        notify("Resuming from step %d%s.", index.step, moved)


def _set_aside(folders: list[Path]) -> None:
    for folder in folders:
        aside = SET_ASIDE.joinpath(*folder.parts[-3:])
        aside.parent.mkdir(parents=True, exist_ok=True)
        remove(aside)
        shutil.move(folder, aside)
        log.warning("The damaged checkpoint is now %s. Delete it when you like.", aside)
