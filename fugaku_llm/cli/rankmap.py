"""`fugaku-llm rankmap`: writes the rank map of a layout as a vcoordfile."""

import argparse
import os
from pathlib import Path

import numpy as np

from fugaku_llm.collectives.discovery import pjm_torus
from fugaku_llm.collectives.mpi import load_mpi
from fugaku_llm.collectives.rank_map import Layout, describe_map, place
from fugaku_llm.collectives.tofu import fjmpi
from fugaku_llm.collectives.tofu.vcoordfile import write_vcoordfile
from fugaku_llm.collectives.torus import Integers, Torus, parse_shape
from fugaku_llm.errors import UserError


def main(parser: argparse.ArgumentParser, words: list[str]) -> None:
    parser.add_argument("output", type=Path)
    for name in ("tensor", "pipeline", "data", "per-node"):
        parser.add_argument(f"--{name}", type=_positive, default=1, metavar="N")
    job = parser.add_mutually_exclusive_group()
    job.add_argument("--shape", help="such as 48x6x48 (default: this PJM job's)")
    job.add_argument(
        "--survey",
        action="store_true",
        help="ask FJMPI how this job is wired; run it under mpiexec, on every node",
    )
    arguments = parser.parse_args(words)
    layout = Layout(arguments.tensor, arguments.pipeline, arguments.data)
    try:
        if arguments.survey and load_mpi().COMM_WORLD.rank > 0:
            return
        torus, coordinates = _surveyed_job() if arguments.survey else _assumed_job(arguments.shape)
        topology = place(torus, layout, arguments.per_node)
        write_vcoordfile(arguments.output, coordinates[topology.nodes])
    except fjmpi.SurveyError as error:
        raise UserError(str(error)) from None
    except OSError as error:
        raise UserError(f"Cannot write {arguments.output}: {error.strerror}.") from None
    print(f"Wrote {arguments.output}\n{describe_map(topology, layout)}")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above zero")
    return int(text)


def _assumed_job(shape: str | None) -> tuple[Torus, Integers]:
    torus = Torus.tofu(parse_shape(shape)) if shape else pjm_torus(os.environ)
    if torus is None:
        raise UserError("This is not a PJM job, so give its shape: --shape 48x6x48.")
    return torus, torus.logical_coordinates()


def _surveyed_job() -> tuple[Torus, Integers]:
    survey = fjmpi.survey(load_mpi())
    if survey is None:
        raise UserError("This MPI library has no FJMPI_Topology interface. Use --shape instead.")
    # A job that leaves holes in its six-axis box is still whole as a logical torus.
    for topology in (survey.topology(), survey.logical_topology()):
        nodes, first_ranks = np.unique(topology.nodes, return_index=True)
        if len(nodes) == topology.torus.size:
            return topology.torus, survey.logical[first_ranks]
    raise UserError("--survey needs a rank on every node of the job. Run mpiexec without -n.")
