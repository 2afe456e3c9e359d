from fugaku_llm.pipeline.job import job

with job() as (plan, (digest,)):
    if plan.release:
        plan.release.write_gguf(digest)
