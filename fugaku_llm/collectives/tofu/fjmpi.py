"""Coordinates from Fujitsu MPI's `FJMPI_Topology_*`. Tested only against a stand-in library."""

import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np

from fugaku_llm.collectives.tofu import fjmpi_build
from fugaku_llm.collectives.topology import Topology
from fugaku_llm.collectives.torus import Integers, Torus

_QUERIES = ("get_dimension", "get_shape", "get_coords(LOGICAL)", "get_coords(TOFU_REL)")


class SurveyError(Exception):
    """The library has the interface, but we could not get an answer from it."""


@dataclass(frozen=True, eq=False)
class Survey:
    shape: tuple[int, ...]
    logical: Integers
    """A row of coordinates in `shape` for each rank."""
    physical: Integers
    """A row of X, Y, Z, A, B, C for each rank."""

    def topology(self) -> Topology:
        """Six axes if the logical ones fold onto them, in any pairs; else the logical torus."""
        physical = self.physical - self.physical.min(axis=0)
        sides = tuple((physical.max(axis=0) + 1).tolist())
        folds: list[list[int]] = [[] for _ in self.shape]
        for axis in (axis for axis, side in enumerate(sides) if side > 1):
            owners = [_determines(along, physical[:, axis]) for along in self.logical.T]
            if not any(owners):
                return self.logical_topology()
            folds[owners.index(True)].append(axis)
        torus = Torus.six_axes(sides, tuple(map(tuple, folds)))
        return Topology(torus, np.ravel_multi_index(tuple(physical.T), sides), "FJMPI")

    def logical_topology(self) -> Topology:
        nodes = np.ravel_multi_index(tuple(self.logical.T), self.shape)
        return Topology(Torus.plain(self.shape), nodes, "FJMPI's logical coordinates")


def _determines(keys: Integers, values: Integers) -> bool:
    return len(np.unique(keys * (values.max() + 1) + values)) == len(np.unique(keys))


def survey(mpi: Any) -> Survey | None:
    """Asks about every rank without sending a message. None if the library is not Fujitsu's."""
    # The handle of mpi4py's module also finds the symbols of the libraries that it links to.
    libraries = ctypes.CDLL(mpi.__file__), ctypes.CDLL(None)
    if not any(hasattr(library, "FJMPI_Topology_get_coords") for library in libraries):
        return None
    ranks = mpi.COMM_WORLD.size
    shape, logical, physical = (np.zeros(size, np.intc) for size in (3, (ranks, 3), (ranks, 6)))
    pointers = (ctypes.c_void_p(array.ctypes.data) for array in (shape, logical, physical))
    if failed := _load().fugaku_llm_survey(ranks, *pointers):
        raise SurveyError(f"FJMPI_Topology_{_QUERIES[failed - 1]} failed")
    used = shape > 0
    return Survey(
        tuple(shape[used].tolist()), logical[:, used].astype(np.int64), physical.astype(np.int64)
    )


def _load() -> ctypes.CDLL:
    built = fjmpi_build.prepared_library()
    if isinstance(built, str):
        raise SurveyError(built)
    try:
        return ctypes.CDLL(str(built))
    except OSError as error:
        raise SurveyError(str(error)) from None
