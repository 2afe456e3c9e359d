"""To and from Transformers' `GPT2LMHeadModel`, a tensor at a time."""

import json
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from fugaku_llm.errors import UserError
from fugaku_llm.model.architecture import Architecture
from fugaku_llm.model.weights import Matrix, Region, WeightSource, model_matrices
from fugaku_llm.progress import Progress

_SHARD_BYTES = 2 * 10**9
_MODULES = {
    "attention_norm": "ln_1",
    "qkv": "attn.c_attn",
    "out": "attn.c_proj",
    "mlp_norm": "ln_2",
    "up": "mlp.c_fc",
    "down": "mlp.c_proj",
    "final_norm": "ln_f",
}


def their_name(name: str) -> str:
    if name in ("tokens", "positions"):
        return "wte.weight" if name == "tokens" else "wpe.weight"
    *block, ours = name.split(".")
    module, kind = ours.rsplit("_", 1)
    return f"h.{block[1]}.{_MODULES[module]}.{kind}" if block else f"{_MODULES[module]}.{kind}"


def _is_transposed(name: str, matrix: Matrix) -> bool:
    """GPT-2 keeps its linear layers as [in, out]."""
    return name.startswith("blocks.") and not matrix.vector


def read_matrix(weights: WeightSource, name: str, architecture: Architecture) -> Tensor:
    """A whole parameter as [out, in], with QKV's rows in GPT-2's order: (3, head, head size)."""
    matrix = model_matrices(architecture)[name]
    values = weights.read(Region(name, range(matrix.rows), range(matrix.columns)))
    if ".qkv_" in name:
        return values.unflatten(0, (architecture.heads, 3, -1)).transpose(0, 1).flatten(0, 2)
    return values


def their_tensors(
    weights: WeightSource, architecture: Architecture
) -> Iterator[tuple[str, Tensor]]:
    for name, matrix in model_matrices(architecture).items():
        values = read_matrix(weights, name, architecture)
        values = values.T if _is_transposed(name, matrix) else values
        values = values[:, 0] if matrix.vector else values
        yield f"transformer.{their_name(name)}", values.contiguous()


def their_config(architecture: Architecture, dropout: float, eos_id: int) -> dict[str, Any]:
    return {
        "architectures": ["GPT2LMHeadModel"],
        "model_type": "gpt2",
        "dtype": "float32",
        "n_layer": architecture.layers,
        "n_embd": architecture.hidden,
        "n_head": architecture.heads,
        "n_positions": architecture.context,
        "vocab_size": architecture.vocab_size,
        "activation_function": "gelu_new",
        "layer_norm_epsilon": 1e-5,
        "tie_word_embeddings": True,
        **dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), dropout),
        # In training, every document follows the end token of the one before.
        **dict.fromkeys(("bos_token_id", "eos_token_id"), eos_id),
    }


def write_weights(
    weights: WeightSource, architecture: Architecture, folder: Path, shard_bytes: int = _SHARD_BYTES
) -> None:
    """Write safetensors, holding one shard in memory at a time."""
    shards: list[list[int]] = [[]]
    for matrix in model_matrices(architecture).values():
        size = 4 * matrix.rows * matrix.columns
        if shards[-1] and sum(shards[-1]) + size > shard_bytes:
            shards.append([])
        shards[-1].append(size)
    total = sum(map(sum, shards))
    tensors = their_tensors(weights, architecture)
    files: dict[str, str] = {}
    with Progress("export", total, "B") as progress:
        for number, sizes in enumerate(shards, 1):
            part = f"-{number:05d}-of-{len(shards):05d}" if len(shards) > 1 else ""
            shard = dict(next(tensors) for _ in sizes)
            save_file(shard, folder / f"model{part}.safetensors", metadata={"format": "pt"})
            files |= dict.fromkeys(shard, f"model{part}.safetensors")
            shard.clear()
            progress.advance(sum(sizes))
    if len(shards) > 1:
        index = {"metadata": {"total_size": total}, "weight_map": files}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=1))


class HuggingFaceWeights:
    """Reads regions out of mapped files, so a rank touches only its own share."""

    def __init__(self, folder: Path, architecture: Architecture) -> None:
        self._folder, self._architecture = folder, architecture
        self._matrices = model_matrices(architecture)
        self._tensors: dict[str, Any] = {}
        for path in sorted(folder.glob("*.safetensors")) or sorted(folder.glob("*.bin")):
            self._tensors |= {k.removeprefix("transformer."): v for k, v in _open(path).items()}

    def read(self, region: Region) -> Tensor:
        if ".qkv_" not in region.name:
            return self._stored(region.name, region.rows, region.columns)
        hidden = self._architecture.hidden
        size = hidden // self._architecture.heads
        first, last = region.rows.start // (3 * size), -(-region.rows.stop // (3 * size))
        thirds = [
            self._stored(region.name, range(at + first * size, at + last * size), region.columns)
            for at in (0, hidden, 2 * hidden)
        ]
        by_head = torch.stack([third.unflatten(0, (-1, size)) for third in thirds], 1).flatten(0, 2)
        return by_head[region.rows.start - first * 3 * size :][: len(region.rows)]

    def _stored(self, name: str, rows: range, columns: range) -> Tensor:
        matrix, theirs = self._matrices[name], their_name(name)
        if theirs not in self._tensors:
            raise UserError(f"model.init_from: the weights in {self._folder} lack {theirs}.")
        stored = self._tensors[theirs]
        down, across = slice(rows.start, rows.stop), slice(columns.start, columns.stop)
        if matrix.vector:
            values = stored[down][:, None]
        else:
            values = (
                stored[across, down].T if _is_transposed(name, matrix) else stored[down, across]
            )
        if values.shape != (len(rows), len(columns)):
            raise UserError(
                f"model.init_from: {theirs} in {self._folder} does not fit config.json."
            )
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
