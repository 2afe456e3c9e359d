"""Finds out where the ranks are, from the best source there is."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fugaku_llm.collectives.tofu import fjmpi
from fugaku_llm.collectives.tofu.vcoordfile import read_vcoordfile
from fugaku_llm.collectives.topology import Topology
from fugaku_llm.collectives.torus import Torus, format_shape, parse_shape
from fugaku_llm.errors import UserError

VCOORDFILE_VARIABLE = "FUGAKU_LLM_VCOORDFILE"
"""Names the file that mpiexec was given, which mpiexec itself does not tell the ranks."""


def discover(
    ranks: int, shape: str | None, environment: Mapping[str, str], mpi: Any = None
) -> tuple[Topology | None, str]:
    """Tries FJMPI, PJM's variables, then the declared shape. Says which, and what it skipped."""
    notes = []
    topology = None
    try:
        if mpi and (survey := fjmpi.survey(mpi)):
            topology = survey.topology()
    except fjmpi.SurveyError as error:
        notes.append(f"FJMPI not used: {error}")
    topology = topology or _from_pjm(ranks, environment)
    if shape and not topology:
        topology = Topology.declared(parse_shape(shape), ranks)
    elif shape and topology and parse_shape(shape) != topology.torus.shape:
        notes.append(f"the declared shape {format_shape(parse_shape(shape))} is ignored")
    where = topology.describe() if topology else "ranks in a ring (no topology known)"
    return topology, "; ".join([where, *notes])


def pjm_torus(environment: Mapping[str, str]) -> Torus | None:
    sides = [side for axis in "XYZ" if (side := environment.get(f"PJM_NODE_{axis}"))]
    return Torus.tofu(parse_shape("x".join(sides))) if sides else None


def _from_pjm(ranks: int, environment: Mapping[str, str]) -> Topology | None:
    if not (torus := pjm_torus(environment)):
        return None
    if path := environment.get(VCOORDFILE_VARIABLE):
        coordinates = read_vcoordfile(Path(path), torus.shape)
        if len(coordinates) < ranks:
            raise UserError(
                f"{path} places {len(coordinates)} ranks, but {ranks} are running. "
                f"Set {VCOORDFILE_VARIABLE} to the file that mpiexec was given."
            )
        nodes = torus.logical_nodes()[tuple(coordinates[:ranks].T)]
        return Topology(torus, nodes, f"PJM's variables and {path}")
    stated = environment.get("PJM_PROC_BY_NODE", "")
    per_node = max(int(stated) if stated.isdecimal() else 1, math.ceil(ranks / torus.size))
    return Topology.in_default_order(torus, ranks, per_node, "PJM's variables, default rank order")
