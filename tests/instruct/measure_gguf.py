"""Compare a run's GGUF file in llama.cpp with its export, on its held-out text.

python -m tests.instruct.measure_gguf results/NAME
"""

import sys
from pathlib import Path

import numpy as np

from fugaku_llm.evaluate.pretrained import load_model
from fugaku_llm.shards.megatron import read_index
from fugaku_llm.tokenizer import load_tokenizer
from fugaku_llm.tokenizer.model_file import schema
from tests.instruct.llama import both_greedily, llama_server, their_ids

results = Path(sys.argv[1])
ours, model = load_tokenizer(results / "model"), load_model(results / "model")
scores = np.array([piece.score for piece in schema.ModelProto.FromString(ours.model).pieces])
with llama_server(results / "model.gguf") as ask:
    for source in sorted((results / "shards").iterdir()):
        lines = [
            line
            for file in sorted(source.glob("*valid*.idx"))
            for ids in [np.fromfile(file.with_suffix(".bin"), read_index(file).dtype)]
            for line in ours.decode(ids.tolist()).splitlines()
            if line.strip()
        ]
        lines = lines[:: max(1, len(lines) // 1000)][:1000]
        cuts = [(their_ids(ask, line), ours.encode(line)) for line in lines]
        same = sum(theirs == wanted for theirs, wanted in cuts)
        ties = sum(scores[a].sum() == scores[b].sum() for a, b in cuts if a != b)
        pairs = [both_greedily(ask, model, ours.encode(line)[:24], 32) for line in lines[::40]]
        print(
            f"{source.name}: the same ids for {same} of {len(lines)} lines, and equally "
            f"likely ones for {ties} more; the same 32 greedy "
            f"tokens for {sum(theirs == wanted for theirs, wanted in pairs)} of {len(pairs)}"
        )
