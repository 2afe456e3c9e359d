"""Loads the C library for an instruction set. The declarations mirror csrc/kernels.h."""

import ctypes
from ctypes import POINTER, Structure, c_char_p, c_double, c_float, c_int, c_int64, c_uint32
from ctypes import c_void_p as pointer
from functools import cache
from typing import Any

from fugaku_llm.compiler import BuildError
from fugaku_llm.errors import UserError

WORTHWHILE = 1.2
"""What 16-bit products must gain over fp32. Less is not worth the rounding, and noise would decide
it anew in every run."""

PLAIN, TRANSPOSED, PACKED = range(3)


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Blocks(Structure):
    _fields_ = _fields(c_int64, "depth columns strip queries keys")

    def as_dict(self) -> dict[str, int]:
        return {field[0]: getattr(self, field[0]) for field in self._fields_}


class Context(Structure):
    _fields_ = (("threads", c_int64), ("blocks", Blocks))


class Matrix(Structure):
    _fields_ = (("data", pointer), *_fields(c_int64, "stride layout narrow"))


class Product(Structure):
    _fields_ = (
        *_fields(c_int64, "m n k"),
        *_fields(Matrix, "a b"),
        ("c", pointer),
        *_fields(c_int64, "c_stride c_narrow"),
        *_fields(pointer, "bias addend"),
        ("addend_stride", c_int64),
        *_fields(pointer, "activated preactivation row_sums gate grad_gate"),
        ("symmetric", c_int64),
    )


class Mask(Structure):
    _fields_ = (("keys", pointer), ("threshold", c_uint32), ("scale", c_float))


class Attention(Structure):
    _fields_ = (
        *_fields(c_int64, "batch time heads size group window"),
        *_fields(pointer, "qkv out log_sums"),
        ("dropout", Mask),
        *_fields(pointer, "wanted starts"),
    )


class Rotary(Structure):
    _fields_ = (
        *_fields(c_int64, "batch time kv_heads group size"),
        *_fields(pointer, "qkv rotation query_weight key_weight"),
        ("epsilon", c_float),
    )


class Norm(Structure):
    _fields_ = (
        *_fields(c_int64, "rows width"),
        *_fields(pointer, "x weight mean inverse_deviation"),
    )


class AdamW(Structure):
    _fields_ = _fields(c_double, "rate beta1 beta2 epsilon decay step scale")


_CONTEXT = POINTER(Context)
_STATUS = c_int
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "fk_cpu_supports": (ctypes.c_bool, c_char_p),
    "fk_vector_bits": (c_int64,),
    "fk_default_blocks": (None, POINTER(Blocks)),
    "fk_multiply_adds": (c_double, _CONTEXT, c_int64),
    "fk_gemm": (_STATUS, _CONTEXT, POINTER(Product)),
    "fk_packed_bytes": (c_int64, _CONTEXT, c_int64, c_int64),
    "fk_pack": (None, _CONTEXT, c_int64, c_int64, POINTER(Matrix), pointer),
    "fk_attention_forward": (_STATUS, _CONTEXT, POINTER(Attention)),
    "fk_attention_backward": (_STATUS, _CONTEXT, POINTER(Attention), pointer, pointer),
    "fk_rotate": (None, _CONTEXT, POINTER(Rotary), pointer),
    "fk_rotate_backward": (_STATUS, _CONTEXT, POINTER(Rotary), *[pointer] * 4),
    "fk_norm_forward": (None, _CONTEXT, POINTER(Norm), pointer, c_float, pointer),
    "fk_norm_backward": (_STATUS, _CONTEXT, POINTER(Norm), *[pointer] * 5),
    "fk_dropout_add": (None, _CONTEXT, c_int64, c_int64, *[pointer] * 3, POINTER(Mask), pointer),
    "fk_exponentiate_rows": (None, _CONTEXT, c_int64, c_int64, pointer, c_int64, pointer, pointer),
    "fk_sum_of_squares": (c_double, _CONTEXT, c_int64, pointer),
    "fk_adamw_update": (None, _CONTEXT, POINTER(AdamW), c_int64, *[pointer] * 4),
}


@cache
def load(instruction_set: str) -> ctypes.CDLL:
    """The library, compiled first if a checkout's sources have changed."""
    # Imported here so that `python -m fugaku_llm.kernels.build` does not find itself imported.
    from fugaku_llm.kernels import build

    try:
        library = ctypes.CDLL(str(build.build(instruction_set)))
    except (BuildError, OSError) as error:
        raise UserError(f"{error}\nOr set `train.kernels: torch` to use PyTorch's.") from None
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
        if result is _STATUS:
            function.errcheck = _check_status
    return library


def supported_instruction_sets(narrow: bool = False) -> list[str]:
    """Those that this processor runs, fastest first: with fp32 products, or with 16-bit ones."""
    from fugaku_llm.kernels import build

    supports = load("portable").fk_cpu_supports
    names = build.narrow_sets() if narrow else build.instruction_sets()
    return [name for name in names if supports(name.encode())]


def _check_status(status: int, function: Any, arguments: Any) -> int:
    if status:
        raise MemoryError(f"{function.__name__} could not allocate its scratch memory")
    return status
