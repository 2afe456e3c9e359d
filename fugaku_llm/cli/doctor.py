"""`fugaku-llm doctor`."""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

from fugaku_llm.bench.compute import count
from fugaku_llm.cli.run import config_files
from fugaku_llm.config.load import load_settings
from fugaku_llm.dag.records import default_run_files
from fugaku_llm.diagnostics.doctor import diagnose
from fugaku_llm.errors import UserError
from fugaku_llm.planner.estimate import MACHINE_HELP, choose_machine, why_that_machine


def main(parser: argparse.ArgumentParser, words: list[str]) -> None:
    parser.add_argument(
        "config", nargs="*", type=Path, help="files that merge in order, as for `run`"
    )
    parser.add_argument("--machine", help=MACHINE_HELP)
    parser.add_argument(
        "--smoke", action="store_true", help="also try kernels, network and training in a job"
    )
    parser.add_argument(
        "--nodes", type=count, metavar="N", help="of that job (default: 4, or 2 under Slurm)"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    arguments = parser.parse_intermixed_args(words)

    settings = load_settings(config_files(arguments.config) or default_run_files())
    machine = choose_machine(settings, arguments.machine)
    if arguments.smoke and machine is None:
        raise UserError("--smoke submits a job. Add a `site` section, or name a --machine.")
    if arguments.nodes and not arguments.smoke:
        raise UserError("--nodes serves --smoke. Give that too.")
    name, findings = machine.name if machine else "this machine", []
    if not arguments.json:
        print(f"{settings.name} on {name}, since {why_that_machine(settings, arguments.machine)}\n")
    for finding in diagnose(settings, machine, arguments.smoke, arguments.nodes):
        findings.append(finding)
        if not arguments.json:
            print(f"{finding.verdict:11}{finding.check:13}{finding.text}", flush=True)
    failed = sum(finding.verdict == "failed" for finding in findings)
    if arguments.json:
        checks = [asdict(finding) for finding in findings]
        answer = {"format_version": 1, "machine": name, "ok": not failed, "checks": checks}
        print(json.dumps(answer, indent=1))
    if failed:
        sys.exit(f"\n{failed} of {len(findings)} checks failed.")
