"""To and from Transformers' weight files, a tensor at a time."""

import json
import pickle
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from fugaku_llm.errors import UserError
from fugaku_llm.model.architecture import Architecture
from fugaku_llm.model.matrix import Matrix, Piece
from fugaku_llm.model.weights import Region, WeightSource
from fugaku_llm.progress import Progress

_SHARD_BYTES = 2 * 10**9
_HEAD = "lm_head.weight"


def read_pieces(
    weights: WeightSource, name: str, matrix: Matrix, pieces: list[Piece]
) -> Iterator[tuple[Piece, Tensor]]:
    """A matrix's foreign tensors, each as [out, in] or as a vector."""
    whole = weights.read(Region(name, range(matrix.rows), range(matrix.columns)))
    whole = whole[:, 0] if matrix.vector else whole
    for piece in pieces:
        yield piece, whole if piece.rows is None else whole[piece.rows]


def their_config(architecture: Architecture, dropout: float, eos_id: int) -> dict[str, Any]:
    # In training, every document follows the end token of the one before.
    return architecture.to_config(dropout) | {"bos_token_id": eos_id, "eos_token_id": eos_id}


def write_weights(
    weights: WeightSource, architecture: Architecture, folder: Path, shard_bytes: int = _SHARD_BYTES
) -> None:
    """Write safetensors, holding one shard in memory at a time."""
    shards: list[dict[str, int]] = [{}]
    matrices, pieces = architecture.matrices(), architecture.pieces
    for name, matrix in matrices.items():
        size = 4 * matrix.rows * matrix.columns
        if shards[-1] and sum(shards[-1].values()) + size > shard_bytes:
            shards.append({})
        shards[-1][name] = size
    total, files = 4 * architecture.parameters, dict[str, str]()
    with Progress("export", total, "B") as progress:
        for number, sizes in enumerate(shards, 1):
            part = f"-{number:05d}-of-{len(shards):05d}" if len(shards) > 1 else ""
            shard = {
                piece.name: (values.t() if piece.transposed else values).contiguous()
                for name in sizes
                for piece, values in read_pieces(weights, name, matrices[name], pieces(name))
            }
            save_file(shard, folder / f"model{part}.safetensors", metadata={"format": "pt"})
            files |= dict.fromkeys(shard, f"model{part}.safetensors")
            shard.clear()
            progress.advance(sum(sizes.values()))
    if len(shards) > 1:
        index = {"metadata": {"total_size": total}, "weight_map": files}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=1))


class HuggingFaceWeights:
    """Reads regions out of mapped files, so a rank touches only its own share."""

    def __init__(self, folder: Path, architecture: Architecture) -> None:
        self._folder, self._architecture = folder, architecture
        self._matrices = architecture.matrices()
        self._tensors: dict[str, Any] = {}
        for path in sorted(folder.glob("*.safetensors")) or sorted(folder.glob("*.bin")):
            self._tensors |= _open(path)

    def read(self, region: Region) -> Tensor:
        pieces, rows = self._architecture.pieces(region.name), region.rows
        if pieces[0].rows is None:
            return self._checked_for_tying(self._stored(pieces[0], region), region)
        values = torch.empty(len(rows), len(region.columns))
        for piece in pieces:
            assert piece.rows is not None
            theirs = np.flatnonzero((piece.rows >= rows.start) & (piece.rows < rows.stop))
            for run in filter(len, np.split(theirs, np.flatnonzero(np.diff(theirs) > 1) + 1)):
                there = replace(region, rows=range(run[0], run[-1] + 1))
                values[piece.rows[run] - rows.start] = self._stored(piece, there)
        return values

    def _checked_for_tying(self, values: Tensor, region: Region) -> Tensor:
        """Transformers would untie a head that differs from the embedding."""
        twice = region.name == "tokens" and self._architecture.tied and _HEAD in self._tensors
        if twice and not torch.equal(values, self._stored(Piece(_HEAD), region)):
            raise UserError(
                f"model.init_from: {_HEAD} in {self._folder} differs from the embedding, although "
                "config.json ties them. Set tie_word_embeddings to false there."
            )
        return values

    def _stored(self, piece: Piece, region: Region) -> Tensor:
        # A model saved without its head lacks the first part of each name.
        stored = self._tensors.get(piece.name, self._tensors.get(piece.name.partition(".")[2]))
        if stored is None:
            raise UserError(f"model.init_from: the weights in {self._folder} lack {piece.name}.")
        down, across = (slice(axis.start, axis.stop) for axis in (region.rows, region.columns))
        if self._matrices[region.name].vector:
            values = stored[down][:, None]
        else:
            values = stored[across, down].T if piece.transposed else stored[down, across]
        if values.shape != (len(region.rows), len(region.columns)):
            problem = f"{piece.name} in {self._folder} does not fit config.json."
            raise UserError(f"model.init_from: {problem}")
        return values.float()


def _open(path: Path) -> dict[str, Any]:
    try:
        if path.suffix == ".bin":
            return dict(torch.load(path, map_location="cpu", mmap=True, weights_only=True))
        file = safe_open(path, "pt")
        return {name: file.get_slice(name) for name in file.offset_keys()}
    except (pickle.UnpicklingError, EOFError):
        raise UserError(
            f"model.init_from: {path} is damaged, or holds objects besides tensors, which could "
            "run code. Use the model's safetensors files."
        ) from None
    except (SafetensorError, RuntimeError, OSError) as error:
        raise UserError(f"model.init_from: cannot read {path} ({error}). Fetch it anew.") from None
