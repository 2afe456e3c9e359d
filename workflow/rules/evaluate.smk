rule score_model:
    input:
        ancient(PLAN.export.manifest),
        ancient(PLAN.tokens.shard_outputs),
    output:
        PLAN.evaluation.manifest,
    log:
        log_of(PLAN.evaluation),
    threads: 48
    shell:
        job("score_model.py", "{threads}")
