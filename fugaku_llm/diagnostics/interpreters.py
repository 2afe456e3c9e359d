"""Checks of the interpreters that jobs run: their packages, kernels and MPI."""

import platform
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from pydantic import ValidationError

from fugaku_llm.cluster.machine import Machine, Node
from fugaku_llm.config.run import Settings
from fugaku_llm.diagnostics.finding import Finding
from fugaku_llm.diagnostics.installation import MARK, RECORD, Installation, code_digest
from fugaku_llm.errors import UserError
from fugaku_llm.train.launch.command import meeting_of

_ELF_MACHINES = {62: "x86_64", 183: "aarch64"}
_PROBE_SECONDS = 600
_REBUILD = "Run scripts/build-environment.sh again, or reinstall there."
_SMOKE = "--smoke tries it on a compute node."


def _answer_in(text: str) -> Installation:
    lines = [line.partition(MARK)[2] for line in text.splitlines() if MARK in line]
    if not lines:
        raise UserError(f"It cannot run fugaku-llm: {text.strip()[-600:] or 'it printed nothing'}")
    return _parse(lines[-1])


def _parse(content: str | bytes) -> Installation:
    try:
        return Installation.model_validate_json(content)
    except ValidationError:
        raise UserError(f"It holds another version of fugaku-llm. {_REBUILD}") from None


def _ask(python: Path) -> Installation:
    """-P keeps a checkout in the working directory from standing in for what is installed."""
    try:
        done = subprocess.run(
            [python, "-P", "-m", "fugaku_llm.diagnostics.probe"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_PROBE_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UserError(f"It does not start: {error}") from None
    return _answer_in(done.stdout + done.stderr)


def _built_for(program: IO[bytes]) -> str | None:
    header = program.read(20)
    if not header.startswith(b"\x7fELF"):
        return None
    return _ELF_MACHINES.get(int.from_bytes(header[18:], "little"), "another processor")


def _in_place(python: Path) -> tuple[str | None, Installation | None]:
    with python.open("rb") as program:
        architecture = _built_for(program)
    if architecture in (None, platform.machine()):
        return architecture, _ask(python)
    record = python.parent.parent / RECORD
    return architecture, _parse(record.read_bytes()) if record.is_file() else None


def _in_archive(path: Path) -> tuple[str | None, Installation | None]:
    with tarfile.open(path) as archive:
        # Reading every name also shows whether the archive is whole.
        members = {member.name.removeprefix("./"): member for member in archive}
        if "bin/python" not in members:
            raise UserError("It has no bin/python at its top. Pack it with `tar -C DIR -cf FILE .`")
        if RECORD in members and (record := archive.extractfile(members[RECORD])):
            found = _parse(record.read())
            return found.architecture, found
        try:
            program = archive.extractfile(members["bin/python"])
        except KeyError:  # A virtual environment links to an interpreter outside.
            program = None
        return _built_for(program) if program else None, None


def check_interpreters(settings: Settings, machine: Machine | None) -> Iterator[Finding]:
    site, pjm = settings.site, machine is not None and machine.scheduler == "pjm"
    given = (site.environment or site.python) if pjm else site.prepost_python if machine else None
    path, archived = Path(given or sys.executable).expanduser(), pjm and bool(site.environment)
    node = machine.compute if machine else None
    wanted = (node and node.architecture) or platform.machine()
    try:
        architecture, found = _in_archive(path) if archived else _in_place(path)
        if architecture not in (None, wanted):
            raise UserError(f"It is built for {architecture}, and the compute nodes are {wanted}.")
    except (UserError, OSError, EOFError, tarfile.TarError) as error:
        yield Finding("interpreter", "failed", f"{path}: {error}")
    else:
        if found:
            yield from judge(found, str(path), settings, node, on_node=machine is None)
        else:
            yield Finding("interpreter", "unchecked", f"{path} cannot run here. {_SMOKE}")
    if pjm and site.prepost_python:
        try:
            yield _packages("pre/post", _ask(Path(site.prepost_python).expanduser()), "pre/post")
        except UserError as error:
            yield Finding("pre/post", "failed", f"{site.prepost_python}: {error}")


def judge(
    found: Installation, name: str, settings: Settings, node: Node | None, on_node: bool
) -> Iterator[Finding]:
    """`on_node` says that the answer came from where jobs run, and not from a login node."""
    yield _packages("interpreter", found, name)
    yield _kernels(found, settings, node, on_node)
    if node and node.network == "tofu" and "+cpu" not in found.versions.get("torch", "+cpu"):
        text = "This may be a CUDA build, gigabytes that every node unpacks. Install the CPU build."
        yield Finding("torch", "warning", text)
    if meeting_of(settings.parallel) == "mpi" or (node and node.network == "tofu"):
        yield _mpi(found, node, on_node)


def _packages(check: str, found: Installation, name: str) -> Finding:
    parts = ("kernels", "mpi")
    problems = [f"{key}: {error}." for key, error in found.broken.items() if key not in parts]
    if found.code != code_digest():
        problems.append("Its fugaku-llm is not the same code as this one.")
    if problems:
        return Finding(check, "failed", " ".join([f"{name}:", *problems, _REBUILD]))
    versions = ", ".join(f"{package} {version}" for package, version in found.versions.items())
    return Finding(check, "ok", f"{name}: Python {found.python}, {found.architecture}, {versions}")


def _kernels(found: Installation, settings: Settings, node: Node | None, on_node: bool) -> Finding:
    if error := found.broken.get("kernels"):
        return Finding(
            "kernels", "failed" if settings.train.kernels == "tuned" else "warning", error
        )
    if found.kernels == "portable":
        return Finding("kernels", "warning", "Only the slow, portable ones suit this processor.")
    where = "" if on_node else ", where the environment was tried"
    return Finding("kernels", "ok", f"{found.kernels} multiplies correctly{where}")


def _mpi(found: Installation, node: Node | None, on_node: bool) -> Finding:
    build = "In a job, run scripts/build-environment.sh again: it builds mpi4py with mpifcc."
    tofu = node is not None and node.network == "tofu"
    if found.mpi is None:
        advice = build if tofu else 'Install the extra "mpi", and an MPI library.'
        text = f"{found.broken.get('mpi')}. {advice}"
        if on_node:
            return Finding("mpi", "failed", text)
        return Finding("mpi", "warning", f"{text} {_SMOKE}")
    if tofu and "fujitsu" not in found.mpi.lower():
        return Finding("mpi", "warning", f"{found.mpi} may not use the Tofu network. {build}")
    return Finding("mpi", "ok", found.mpi)
