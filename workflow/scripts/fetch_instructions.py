from fugaku_llm.corpus.instructions import fetch_instructions
from fugaku_llm.dag.job import job

with job() as (plan, (digest,)):
    assert plan.instruct
    for source in plan.instruct.sources:
        if source.download and source.download.digest == digest and not source.download.finished:
            fetch_instructions(source.settings, source.download)
