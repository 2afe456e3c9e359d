"""An exported model as one GGUF file for llama.cpp, written a tensor at a time."""

from pathlib import Path

import gguf
import numpy as np

from fugaku_llm.model.architecture import Architecture
from fugaku_llm.model.gguf_tokenizer import add_tokenizer
from fugaku_llm.model.huggingface import HuggingFaceWeights, read_pieces
from fugaku_llm.model.huggingface_files import read_architecture
from fugaku_llm.progress import Progress
from fugaku_llm.store import atomic_path


def _add_shape(writer: gguf.GGUFWriter, architecture: Architecture) -> None:
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_block_count(architecture.layers)
    keys = architecture.gguf_keys()
    writer.add_context_length(keys.pop("context_length"))
    writer.add_embedding_length(architecture.hidden)
    for key, value in keys.items():
        value = gguf.RopeScalingType(value) if key == "rope_scaling_type" else value
        getattr(writer, f"add_{key}")(value)


def write_gguf(folder: Path, target: Path) -> None:
    """`folder` is one of our exports. The weights stay in fp32."""
    architecture = read_architecture(folder)
    matrices, writer = architecture.matrices(), gguf.GGUFWriter(None, architecture.gguf_family())
    kind = next(kind for kind, name in gguf.MODEL_ARCH_NAMES.items() if name == writer.arch)
    names = gguf.get_tensor_name_map(kind, architecture.layers)
    _add_shape(writer, architecture)
    add_tokenizer(writer, folder, architecture.vocab_size)
    for name, matrix in matrices.items():
        for piece in architecture.gguf_pieces(name):
            rows = matrix.rows if piece.rows is None else len(piece.rows)
            theirs = names.get_name(piece.name, try_suffixes=(".weight", ".bias"))
            shape = (rows,) if matrix.vector else (rows, matrix.columns)
            writer.add_tensor_info(str(theirs), shape, np.dtype("f4"), 4 * rows * matrix.columns)
    constants = architecture.gguf_constants()
    for name, constant in constants.items():
        writer.add_tensor_info(name, constant.shape, constant.dtype, constant.nbytes)
    with (
        atomic_path(target) as draft,
        Progress("gguf", 4 * architecture.parameters, "B") as progress,
    ):
        try:
            writer.write_header_to_file(draft)
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
            for name, matrix in matrices.items():
                # Mapped anew each time, or every page read would stay resident.
                weights = HuggingFaceWeights(folder, architecture)
                for _, values in read_pieces(weights, name, matrix, architecture.gguf_pieces(name)):
                    writer.write_tensor_data(values.contiguous().numpy())
                    progress.advance(values.nbytes)
            for constant in constants.values():
                writer.write_tensor_data(constant)
        finally:
            writer.close()
