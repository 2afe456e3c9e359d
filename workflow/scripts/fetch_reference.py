from fugaku_llm.dag.job import job
from fugaku_llm.evaluate.references import fetch_reference

with job() as (plan, (digest,)):
    assert plan.scores
    fetch_reference(plan.scores.references[digest])
