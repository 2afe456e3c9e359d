"""Replaces assumed speeds with what `doctor --smoke` or `bench SUITE --json` measured."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import harmonic_mean
from typing import Annotated, Any, Literal, Protocol

from pydantic import BaseModel, Field, ValidationError

from fugaku_llm.collectives.cost import fit_link
from fugaku_llm.config.base import Count, Positive
from fugaku_llm.config.parallel import ParallelSettings
from fugaku_llm.config.train import TrainSettings
from fugaku_llm.errors import UserError
from fugaku_llm.model.architecture import Architecture
from fugaku_llm.planner.core import Core, chosen_format
from fugaku_llm.planner.hardware import Hardware
from fugaku_llm.planner.step import step_time
from fugaku_llm.planner.workload import Workload
from fugaku_llm.progress import log
from fugaku_llm.store import RESULTS

SMOKE_FILE = RESULTS / "smoke.json"
"""What `doctor --smoke` measured. It counts for the machine that it names."""


class Shape(Protocol):
    """What a benchmark's name for a shape stands for."""

    @property
    def model(self) -> Architecture: ...

    @property
    def batch(self) -> int: ...

    @property
    def tensor(self) -> int: ...


class _Product(BaseModel):
    shape: str
    ours: Positive


class _Gemm(BaseModel):
    products: str = "fp32"
    threads: Count
    rows: Annotated[list[_Product], Field(min_length=1)]


class _Contestant(BaseModel):
    shape: str
    contestant: str
    seconds: Positive


class _Step(BaseModel):
    products: str = "fp32"
    threads: Count
    micro_batches: Count
    rows: Annotated[list[_Contestant], Field(min_length=1)]


class _AllReduce(BaseModel):
    bytes: Count
    schedule: str
    ms: Positive


class _Collectives(BaseModel):
    basis: Literal["measured"]
    ranks: Annotated[int, Field(ge=2)]
    rows: Annotated[list[_AllReduce], Field(min_length=1)]


class _Core(BaseModel):
    flops: dict[str, Positive]
    bytes_per_second: Positive
    call_seconds: Positive


class _Link(BaseModel):
    bytes_per_second: Positive
    message_seconds: Annotated[float, Field(ge=0)]


class _Smoke(BaseModel):
    format_version: Literal[1]
    machine: str
    nodes: Count
    core: _Core | None
    link: _Link | None


# A step's time includes its products, so it is applied after them.
_SUITES: tuple[type[BaseModel], ...] = (_Smoke, _Gemm, _Step, _Collectives)


def _read(path: Path) -> BaseModel:
    try:
        content: Any = json.loads(path.read_bytes())
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError):
        content = None
    for suite in _SUITES:
        try:
            return suite.model_validate(content)
        except ValidationError:
            continue
    raise UserError(
        f"{path} is not a measurement by `fugaku-llm doctor --smoke`, or by `bench step`, `gemm` "
        "or `collectives`. Make those with --json, and without --emulate or --model."
    )


def calibrate(
    hardware: Hardware, work: Workload, files: Sequence[Path], shapes: Mapping[str, Shape]
) -> Hardware:
    results = [(path, _read(path)) for path in files]
    own = None
    try:
        own = _read(SMOKE_FILE) if SMOKE_FILE.is_file() else None
    except UserError:
        log.warning(
            "%s is left out, as it is damaged. `doctor --smoke` writes it again.", SMOKE_FILE
        )
    if isinstance(own, _Smoke) and own.machine == hardware.name:
        results.insert(0, (SMOKE_FILE, own))
    for path, result in sorted(results, key=lambda pair: _SUITES.index(type(pair[1]))):
        if isinstance(result, _Smoke):
            hardware = _with_smoke(hardware, work, result, path)
        elif isinstance(result, _Gemm):
            _check_format(result.products, hardware, path)
            name = _nearest({row.shape for row in result.rows}, work, shapes, path)
            rate = harmonic_mean([row.ours for row in result.rows if row.shape == name])
            core = replace(hardware.core, flops=1e9 * rate / result.threads)
            basis = f"measured: the products of '{name}' in {path}"
            hardware = replace(hardware, core=core, core_basis=basis)
        elif isinstance(result, _Step):
            hardware = _with_step(hardware, work, result, shapes, path)
        elif isinstance(result, _Collectives):
            hardware = _with_links(hardware, result, path)
    return hardware


def _with_smoke(hardware: Hardware, work: Workload, result: _Smoke, path: Path) -> Hardware:
    if (found := result.core) and "fp32" in found.flops:
        products = chosen_format(work, found.flops)
        core = Core(found.flops[products], found.bytes_per_second, found.call_seconds, products)
        hardware = replace(hardware, core=core, core_basis=f"measured on a node: {path}")
    if link := result.link:
        fabric = replace(hardware.fabric, latency=0.0, **link.model_dump())
        basis = f"measured on {result.nodes} nodes: {path}"
        hardware = replace(hardware, fabric=fabric, fabric_basis=basis)
    return hardware


def _check_format(measured: str, hardware: Hardware, path: Path) -> None:
    if measured != (planned := hardware.core.products):
        option = "fp32" if planned == "fp32" else "auto"
        raise UserError(
            f"{path} measures {measured} products, and this run would take {planned} ones. Measure "
            f"with --precision {option}, or state the node's peak_gflops in the queue table."
        )


def _nearest(names: set[str], work: Workload, shapes: Mapping[str, Shape], path: Path) -> str:
    if not (known := sorted(names & shapes.keys())):
        raise UserError(f"{path} has no time of ours for any of: {', '.join(shapes)}.")
    ours = work.architecture
    kin = [name for name in known if isinstance(ours, type(shapes[name].model))]
    return min(
        kin or known, key=lambda name: abs(math.log(shapes[name].model.hidden / ours.hidden))
    )


def _with_step(
    hardware: Hardware, work: Workload, result: _Step, shapes: Mapping[str, Shape], path: Path
) -> Hardware:
    """Scales a core's speeds until the model gives the benchmark's own time."""
    has_fp32 = any(row.contestant == "ours-fp32" for row in result.rows)
    who = "ours-fp32" if has_fp32 and hardware.core.products == "fp32" else "ours"
    _check_format(result.products if who == "ours" else "fp32", hardware, path)
    seconds = {row.shape: row.seconds for row in result.rows if row.contestant == who}
    name = _nearest(set(seconds), work, shapes, path)
    shape = shapes[name]
    train = TrainSettings(
        global_batch=shape.batch * result.micro_batches,
        micro_batch=shape.batch,
        threads=result.threads,
    )
    layout = ParallelSettings(tensor=shape.tensor, data=1)
    timed = hardware.running(Workload(shape.model, train, layout))
    # The benchmark's one rank has its cores to itself, and sends nothing.
    modelled = step_time(timed, replace(hardware, cores=result.threads, alone=False)).compute
    core = hardware.core.slowed(seconds[name] / modelled)
    return replace(hardware, core=core, core_basis=f"measured: the step of '{name}' in {path}")


def _with_links(hardware: Hardware, result: _Collectives, path: Path) -> Hardware:
    """The plain ring uses one link at a time on any network, so its times give that link's."""
    rounds = 2 * (result.ranks - 1)
    messages = {
        row.bytes // result.ranks: row.ms / 1e3 / rounds
        for row in result.rows
        if row.schedule == "plain-ring"
    }
    if len(messages) < 2 or messages[max(messages)] <= messages[min(messages)]:
        raise UserError(f"{path} needs a small and a large size. Measure with --sizes 4K,64M.")
    rate, each = fit_link(messages)
    fabric = replace(
        hardware.fabric, bytes_per_second=rate, latency=0.0, message_seconds=max(0.0, each)
    )
    basis = f"measured: the plain ring of {result.ranks:,} ranks in {path}"
    return replace(hardware, fabric=fabric, fabric_basis=basis)
