"""The evaluation job: `scores.csv` and `samples.json`."""

import torch

from fugaku_llm.config.evaluate import EvaluateSettings
from fugaku_llm.evaluate.decoding import Sampling
from fugaku_llm.evaluate.heldout import score_heldout
from fugaku_llm.evaluate.overlap import describe_heldout
from fugaku_llm.evaluate.pretrained import continue_text, load_model
from fugaku_llm.evaluate.table import COLUMNS, HELDOUT, HELDOUT_FACTS, SCORES, write_rows
from fugaku_llm.evaluate.tuned_model import load_scorer
from fugaku_llm.shards.mixture import Mixture
from fugaku_llm.store import Artifact, write_json
from fugaku_llm.tokenizer import load_tokenizer

_SAMPLE_TOKENS = 80


def score_model(
    settings: EvaluateSettings,
    export: Artifact,
    mixture: Mixture,
    target: Artifact,
    threads: int,
    trained_samples: int = 1,
) -> None:
    torch.set_num_threads(threads)
    model, tokenizer = load_scorer(export.path, threads), load_tokenizer(export.path)
    scores = score_heldout(model, tokenizer, mixture, settings.heldout_tokens)
    del model  # Transformers writes the samples, and memory may not hold both.
    write_rows(target.path / SCORES, scores.to_dict("records"), COLUMNS)
    about = describe_heldout(mixture, trained_samples, threads)
    rows = [row | about[row["task"].removeprefix("heldout/")] for row in scores.to_dict("records")]
    write_rows(target.path / HELDOUT, rows, [*COLUMNS, *HELDOUT_FACTS])
    model, samples = load_model(export.path), []
    for seed, prompt in enumerate(settings.prompts):
        sampling = Sampling(_SAMPLE_TOKENS, temperature=0.8, seed=seed)
        pieces = continue_text(model, tokenizer, prompt, sampling)
        samples.append({"prompt": prompt, "continuation": "".join(pieces)})
    write_json(target.path / "samples.json", {"samples": samples})
    target.finish(
        heldout={
            row["task"].removeprefix("heldout/"): {
                key: row[key] for key in ("value", "baseline", *HELDOUT_FACTS)
            }
            for row in rows
            if row["metric"] == "loss"
        }
    )
