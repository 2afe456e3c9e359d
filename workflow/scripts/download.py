from fugaku_llm.corpus.sources import download
from fugaku_llm.dag.job import job

with job() as (plan, (digest,)):
    source = plan.corpus.source_downloaded_to(digest)
    download(source.settings, source.resolved)
