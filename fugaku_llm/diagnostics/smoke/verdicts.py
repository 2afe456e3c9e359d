"""From the job's answers to `doctor`'s lines."""

from collections.abc import Iterator
from typing import Any

from fugaku_llm.cluster.machine import GIB, Node
from fugaku_llm.config.run import Settings
from fugaku_llm.diagnostics.finding import Finding
from fugaku_llm.diagnostics.installation import Installation
from fugaku_llm.diagnostics.interpreters import judge
from fugaku_llm.units import memory_text

_MOST_ERROR = {"fp32": 1e-5, "bf16": 0.02, "fp16": 0.02}
_LEAST_SHARE_OF_PEAK = 0.35
"""Half of what the planner assumes."""


def is_right(kernels: dict[str, Any]) -> bool:
    return "problem" not in kernels and kernels["error"] <= _MOST_ERROR[kernels["format"]]


def _kernels(name: str, found: dict[str, Any], node: Node, threads: int) -> Finding:
    if "problem" in found:
        return Finding(name, "warning", found["problem"])
    text = f"within {found['error']:.1e} of the reference, at {found['flops'] / 1e9:,.0f} GFLOP/s"
    if not is_right(found):
        return Finding(name, "failed", f"Wrong results: only {text}. Set train.kernels: torch.")
    if peak := 1e9 * node.peak_gflops.get(found["format"], 0) * threads / node.cores:
        text += f", {found['flops'] / peak:.0%} of the peak"
    if found["flops"] < _LEAST_SHARE_OF_PEAK * peak:
        return Finding(name, "warning", f"{text}. `fugaku-llm bench tune` may raise that.")
    return Finding(name, "ok", text)


def _size(found: Installation, node: Node) -> Finding:
    peak = (found.peak_flops or 0) / 1e9
    seen = f"{found.cores} cores, {found.memory_bytes / GIB:.1f} GiB, {peak:,.0f} GFLOP/s"
    # With one of two floating-point pipes switched off, a node reaches half of its peak.
    if (
        found.cores < node.cores
        or found.memory_bytes < node.memory_bytes
        or peak < 0.6 * node.peak_gflops.get("fp32", 0)
    ):
        stated = f"{node.cores} cores, {node.memory_gib:g} GiB"
        if "fp32" in node.peak_gflops:
            stated += f", {node.peak_gflops['fp32']:,.0f} GFLOP/s"
        return Finding("node", "warning", f"The job had {seen}. The queue table says {stated}.")
    return Finding("node", "ok", seen)


def _network(found: dict[str, Any], node: Node) -> Iterator[Finding]:
    seconds, said = found["seconds"], found["collectives"]
    if node.network == "tofu":
        transport, _, where = said.partition(", ")
        yield Finding("topology", "ok" if "from FJMPI" in where else "warning", where)
        yield Finding("uTofu", "ok" if "over uTofu" in transport else "warning", transport)
    else:
        yield Finding("network", "ok", said)
    if found["wrong"]:
        text = f"Wrong sums from: {', '.join(found['wrong'])}. Try parallel.collectives: native."
        yield Finding("all-reduce", "failed", text)
        return
    times = (
        f"{memory_text(size)} in {1e3 * seconds['ours'][n]:.3g} ms"
        + (f" (MPI {1e3 * seconds['MPI'][n]:.3g})" if "MPI" in seconds else "")
        for n, size in enumerate(found["bytes"])
    )
    yield Finding("all-reduce", "ok", f"right sums of {', '.join(times)}")


def _parity(name: str, found: dict[str, Any], layout: str) -> Finding:
    if not found:
        return Finding(name, "failed", "No 16-bit kernels give right results on every rank.")
    errors = f"loss {found['loss_error']:.1e}, gradient norm {found['grad_norm_error']:.1e}"
    if found["passed"]:
        return Finding(name, "ok", f"{layout} matches one process: {errors}")
    return Finding(name, "failed", f"{layout} differs from one process: {errors}")


def verdicts(
    answers: dict[str, Any], settings: Settings, node: Node, layout: str
) -> Iterator[Finding]:
    for name, answer in answers.items():
        if "problem" in answer:
            yield Finding(name, "failed", answer["problem"])
        elif name == "node":
            found = answer["found"]
            installation = Installation.model_validate(found["installation"])
            yield from judge(installation, "on the node", settings, node, on_node=True)
            yield _size(installation, node)
            for library, kernels in found["kernels"].items():
                yield _kernels(library, kernels, node, found["threads"])
        elif name == "network":
            yield from _network(answer["found"], node)
        elif name != "checkpoint":
            yield _parity(name, answer["found"], layout)
        elif (losses := answer["found"])[0] == losses[1]:
            yield Finding(name, "ok", "a second launch resumed from it, with the same bits")
        else:
            yield Finding(
                name, "failed", "After it the losses were {}, and resumed {}.".format(*losses)
            )
