from fugaku_llm.evaluate.references import fetch_reference
from fugaku_llm.pipeline.job import job

with job() as (plan, (digest,)):
    assert plan.scores
    fetch_reference(plan.scores.references[digest])
