"""Makes a release's second fixture: `python -m tests.compatibility.store_parallel_runs FILE`.

It holds a finished run with every optional part, and runs paused on several ranks, with the losses
that they reach when left undisturbed. It uses only the command line, as `store_runs` does.
"""

import json
import shutil
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.compatibility.store_runs import CONFIG, anonymous, run, write_text

BASE = CONFIG | {
    "name": "base",
    "model": CONFIG["model"] | {"layers": 2, "context": 192},
    "train": CONFIG["train"] | {"global_batch": 8, "micro_batch": 2},
}
CONTINUED = BASE | {"model": {"init_from": "results/base", "dropout": 0.1}}
INSTRUCT = {"sources": [{"name": "qa", "path": "qa.jsonl"}], "heldout_share": 0.2}
FINISHED = CONTINUED | {
    "name": "finished",
    "instruct": INSTRUCT,
    "export": {"gguf": True},
    "evaluate": CONFIG["evaluate"]
    | {"tasks": [{"name": "blimp", "path": "pairs.jsonl"}], "checkpoints": [3]},
}
EIGHT_RANKS = {"tensor": 2, "pipeline": 2, "data": 2}
PAUSED = {
    "eight-ranks": CONTINUED | {"parallel": EIGHT_RANKS, "train": BASE["train"] | {"lr": 0.01}},
    "zero-3": BASE | {"parallel": {"data": 2, "zero": 3}, "train": BASE["train"] | {"seed": 2}},
    "fp16": BASE | {"parallel": EIGHT_RANKS, "train": BASE["train"] | {"precision": "fp16"}},
    "tuning": BASE | {"instruct": INSTRUCT | {"parallel": EIGHT_RANKS, "train": {"lr": 0.01}}},
}


def metrics_of(name):
    return Path("results", name, "instruct" * (name == "tuning"), "train/metrics.jsonl")


def write_inputs(folder):
    write_text(folder)
    tables = {
        "qa": [{"instruction": f"猫 {n}", "output": "川 を" * (n % 3 + 1)} for n in range(30)],
        "pairs": [{"sentence_good": f"the cat {n}", "sentence_bad": "cat the"} for n in range(4)],
    }
    for name, rows in tables.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    for name, config in {"base": BASE, "finished": FINISHED, **PAUSED}.items():
        (folder / f"{name}.json").write_text(json.dumps(config | {"name": name}))


def main(target):
    with TemporaryDirectory() as temporary:
        folder, undisturbed = Path(temporary, "runs"), Path(temporary, "undisturbed")
        folder.mkdir()
        write_inputs(folder)
        run(folder, "base.json")
        run(folder, "finished.json")
        shutil.copytree(folder, undisturbed, symlinks=True)
        for name in PAUSED:
            run(undisturbed, f"{name}.json", "train")
            shutil.copy(undisturbed / metrics_of(name), folder / f"expected-{name}.jsonl")
            limit = {"train": {"time_limit_minutes": 0.001}}
            limit = {"instruct": limit} if name == "tuning" else limit
            (folder / "limit.json").write_text(json.dumps(limit))
            run(folder, f"{name}.json", "limit.json", "train", status=1)
        with tarfile.open(target, "w:xz") as archive:
            archive.add(folder, "runs", filter=anonymous)


if __name__ == "__main__":
    main(sys.argv[1])
