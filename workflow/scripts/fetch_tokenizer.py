"""Download the tokenizer that `tokenizer.path` names on the Hub."""

from fugaku_llm.dag.job import job
from fugaku_llm.tokenizer.supplied import fetch_tokenizer

with job() as (plan, _):
    assert plan.settings.tokenizer.path and plan.tokens.download
    fetch_tokenizer(plan.settings.tokenizer.path, plan.tokens.download)
