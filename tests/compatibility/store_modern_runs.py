"""Makes a release's fixture: `python -m tests.compatibility.store_modern_runs FILE.tar.xz`.

It holds a finished sweep of a Llama under Muon, and a run that was paused in a pipeline.
"""

import sys

from fugaku_llm.config.load import merge
from tests.compatibility.store_runs import CONFIG, store

LLAMA = merge(
    CONFIG,
    {
        "recipe": "modern",
        "model": {"family": "llama", "layers": 2, "kv_heads": 1},
        "train": {"precision": "fp32", "optimizer": "muon", "micro_batch": 1},
    },
)
SWEEP = LLAMA | {"name": "sweep", "sweep": {"train.lr": [0.01, 0.02]}}
PIPELINE = {"pipeline": 2, "schedule": "zero_bubble", "chunks": 1}
PAUSED = merge(LLAMA, {"name": "paused", "train": {"seed": 2}, "parallel": PIPELINE})

if __name__ == "__main__":
    store(sys.argv[1], SWEEP, PAUSED)
