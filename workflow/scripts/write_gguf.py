from fugaku_llm.dag.job import job

with job() as (plan, (digest,)):
    assert plan.release
    plan.release.write_gguf(digest)
