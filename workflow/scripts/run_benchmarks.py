from fugaku_llm.dag.job import job
from fugaku_llm.evaluate.benchmarks.job import score_benchmark, score_checkpoint

with job() as (plan, (digest, threads)):
    assert plan.scores
    if (scoring := plan.scores.results[digest]).benchmark:
        score_benchmark(scoring, int(threads))
    else:
        mixture = plan.train.open(plan.settings)[1]
        score_checkpoint(scoring, mixture, plan.settings.evaluate.heldout_tokens, int(threads))
