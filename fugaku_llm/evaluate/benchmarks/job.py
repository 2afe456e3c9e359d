"""The job that scores one model on one benchmark, or an earlier step on the held-out text."""

import torch

from fugaku_llm.evaluate.heldout import score_heldout
from fugaku_llm.evaluate.journal import Journal
from fugaku_llm.evaluate.plan import Scoring
from fugaku_llm.evaluate.table import SCORES, SUBTASKS, write_rows
from fugaku_llm.evaluate.tuned_model import load_scorer
from fugaku_llm.shards.mixture import Mixture
from fugaku_llm.tokenizer import load_tokenizer


def score_checkpoint(scoring: Scoring, mixture: Mixture, most_tokens: int, threads: int) -> None:
    torch.set_num_threads(threads)
    folder = scoring.model.folder
    scores = score_heldout(
        load_scorer(folder, threads), load_tokenizer(folder), mixture, most_tokens
    )
    write_rows(scoring.result.path / SCORES, scores.to_dict("records"))
    scoring.result.finish()


def score_benchmark(scoring: Scoring, threads: int) -> None:
    # Held-out scores work without lm-eval.
    from fugaku_llm.evaluate.benchmarks.harness import run_benchmark

    assert scoring.benchmark
    torch.set_num_threads(threads)
    journal = Journal(scoring.result.path / ".journal")
    own, parts, facts = run_benchmark(
        scoring.model, scoring.benchmark, journal, threads, scoring.precision
    )
    write_rows(scoring.result.path / SCORES, own)
    write_rows(scoring.result.path / SUBTASKS, parts)
    scoring.result.finish(**facts)
    journal.discard()
