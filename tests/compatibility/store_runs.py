"""Makes a release's fixture: `python tests/compatibility/store_runs.py VERSION.tar.xz`.

It holds a finished run and a paused one, and the losses of the second when left undisturbed.
It uses only the command line, so that it works with any release installed.
"""

import json
import random
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

WORDS = "the cat sees a quiet river 猫 は 川 を 見た 。"
CONFIG = {
    "name": "finished",
    "sources": [{"name": "text", "path": "text.jsonl"}],
    "stages": ["normalize", "dedup"],
    "corpus": {"heldout_share": 0.2},
    "tokenizer": {"vocab_size": 310},
    "model": {"layers": 1, "hidden": 8, "heads": 2, "context": 16, "dropout": 0.1},
    "train": {"steps": 6, "global_batch": 4, "lr": 0.02, "keep_checkpoints": 1},
    "parallel": {"data": 1},
    "evaluate": {"heldout_tokens": 64, "prompts": ["猫"]},
}
PAUSED = CONFIG | {"name": "paused", "train": CONFIG["train"] | {"seed": 2}}


def run(folder, *words, status=0):
    command = [sys.executable, "-m", "fugaku_llm", "run", *words]
    assert subprocess.run(command, cwd=folder).returncode == status


def anonymous(member):
    if Path(member.name).name in (".snakemake", "logs", "tensorboard", "locks", "launches"):
        return None
    if member.name.endswith((".log", ".lock", "fingerprints.json")):
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def write_text(folder):
    rng = random.Random(0)
    texts = (" ".join(rng.choices(WORDS.split(), k=30)) for _ in range(40))
    (folder / "text.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in texts))


def store(target, finished, paused):
    with TemporaryDirectory() as temporary:
        folder, undisturbed = Path(temporary, "runs"), Path(temporary, "undisturbed")
        folder.mkdir()
        write_text(folder)
        for config in (finished, paused):
            (folder / f"{config['name']}.json").write_text(json.dumps(config))
        run(folder, f"{finished['name']}.json")
        shutil.copytree(folder, undisturbed, symlinks=True)
        run(undisturbed, "paused.json", "train")
        shutil.copy(undisturbed / "results/paused/train/metrics.jsonl", folder / "expected.jsonl")
        limit = "train={time_limit_minutes: 0.001}"
        run(folder, "paused.json", "train", "--config", limit, status=1)
        with tarfile.open(target, "w:xz") as archive:
            archive.add(folder, "runs", filter=anonymous)


if __name__ == "__main__":
    store(sys.argv[1], CONFIG, PAUSED)
