"""`fugaku-llm verify`."""

import argparse
from pathlib import Path

from fugaku_llm.cli.run import config_files
from fugaku_llm.config.load import load_settings
from fugaku_llm.dag.records import default_run_files
from fugaku_llm.errors import UserError
from fugaku_llm.model.families import shape_of
from fugaku_llm.progress import log
from fugaku_llm.train.starting_point import resolve_starting_point
from fugaku_llm.train.verify import NARROW_TOLERANCES, TOLERANCE, standard_layouts, verify_layout


def main(parser: argparse.ArgumentParser, words: list[str]) -> None:
    parser.add_argument(
        "config",
        nargs="*",
        type=Path,
        help="its family, layout, launcher, kernels, precision and threads are used",
    )
    parser.add_argument(
        "--all", action="store_true", help="eight standard layouts of up to 8 ranks instead"
    )
    arguments = parser.parse_args(words)
    settings = load_settings(config_files(arguments.config) or default_run_files())
    start = resolve_starting_point(settings)
    inherited = start.known_architecture() if start else None
    if start and not inherited:
        log.warning("%s is not downloaded yet, so its family is unknown.", start.location)
    like, failed = shape_of(inherited) if inherited else settings.model.shape(), 0
    trials, kernels = [(False, 0.0, False), (True, 0.1, False)], dict[str, None]()
    limits = f"limit {TOLERANCE:g}"
    if settings.train.precision == "auto":
        trials.append((True, 0.1, True))
        limits += "; in 16 bits, {:g} and {:g}".format(*NARROW_TOLERANCES)
    print(f"Largest relative difference from one process over 20 steps ({limits}):")
    for layout in standard_layouts(settings.parallel) if arguments.all else [settings.parallel]:
        for recompute, dropout, narrow in trials:
            trial = layout.model_copy(update={"recompute": recompute})
            if not (result := verify_layout(settings.train, trial, dropout, like, narrow)):
                continue
            failed += not result["passed"]
            kernels[result["kernels"]], collectives = None, result["collectives"]
            extras = "16-bit products" if narrow else "recomputation, dropout" * recompute
            print(
                f"{'ok  ' if result['passed'] else 'FAIL'} {layout}, ZeRO {layout.zero} "
                f"{extras:22} loss {result['loss_error']:.1e}  "
                f"gradient norm {result['grad_norm_error']:.1e}",
                flush=True,
            )
    print(f"Family: {like['family']}")
    print(f"Kernels: {', and '.join(kernels)}\nCollectives: {collectives}")
    if failed:
        raise UserError(
            f"{failed} checks failed. To find the cause, try train.kernels: torch, "
            "then parallel.collectives: native."
        )
