"""Loads the C executor. The declarations mirror csrc/executor.h."""

import ctypes
from ctypes import POINTER, Structure, c_bool, c_char_p, c_double, c_int, c_int64, c_size_t
from ctypes import c_void_p as pointer
from functools import cache
from typing import Any

from fugaku_llm.collectives.build import build_executor
from fugaku_llm.compiler import BuildError
from fugaku_llm.errors import UserError

TYPES = ("float32", "float64", "bfloat16", "float16", "int64", "int32", "uint8", "int16", "int8")
OPERATIONS = ("SUM", "PRODUCT", "MAX", "MIN", "BAND", "BOR", "BXOR")
SILENT, GONE, OTHER_SIZE, MPI_FAILED, UTOFU_FAILED, NO_MEMORY = range(1, 7)
UTOFU_CALLS = (
    *("query_utofu_version", "get_onesided_tnis", "query_onesided_caps", "create_vcq"),
    *("query_vcq_id", "set_vcq_id_path", "reg_mem", "put", "poll_tcq", "poll_mrq"),
    *("dereg_mem", "free_vcq"),
)


def _integers(*names: str) -> list[tuple[str, Any]]:
    return [(name, c_int64) for name in names]


class Call(Structure):
    _fields_ = (
        ("rows", pointer),
        *_integers("count", "scratch_length", "type", "operation", "tag", "collective"),
    )


class Request(Structure):
    _fields_ = (("executor", pointer), ("call", Call), ("buffer", pointer), ("scratch", pointer))


class Failure(Structure):
    _fields_ = _integers("kind", "peer", "code")


class Settings(Structure):
    _fields_ = (("timeout", c_double), *_integers("threads", "spare_core", "crowded", "background"))


class Mpi(Structure):
    _fields_ = (
        *((name, pointer) for name in ("isend", "irecv", "test")),
        *((name, c_size_t) for name in ("byte", "world")),
    )


_SETTINGS, _MPI = POINTER(Settings), POINTER(Mpi)
# fc_run has none, which saves time: it is given a ready pointer.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "fc_open_mpi": (pointer, _MPI, _SETTINGS),
    "fc_shm_bytes": (c_int64, c_int),
    "fc_open_shm": (pointer, pointer, c_int, c_int, c_int, _SETTINGS),
    "fc_open_utofu": (pointer, pointer, _MPI, c_int, c_int, _SETTINGS, POINTER(c_char_p)),
    "fc_utofu_interfaces": (c_int, pointer),
    "fc_utofu_refusals": (c_int, pointer),
    "fc_configure": (None, pointer, _SETTINGS),
    "fc_start": (pointer, *[pointer] * 4),
    "fc_finished": (c_bool, pointer),
    "fc_wait": (c_int, pointer, pointer),
    "fc_describe_failure": (None, pointer, POINTER(Failure)),
    "fc_background_seconds": (c_double, pointer),
    "fc_lock": (None, pointer),
    "fc_unlock": (None, pointer),
    "fc_drain": (c_int, pointer),
    "fc_close": (None, pointer),
}


@cache
def load() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(str(build_executor()))
    except (BuildError, OSError) as error:
        raise UserError(f"{error}\nOr set `parallel.transport: gloo`.") from None
    for name, (result, *arguments) in _SIGNATURES.items():
        if function := getattr(library, name, None):  # Only Linux has shared memory's.
            function.restype, function.argtypes = result, arguments
    return library


def addresses(library: ctypes.CDLL, names: list[str]) -> list[int | None]:
    return [ctypes.cast(getattr(library, name), pointer).value for name in names]
