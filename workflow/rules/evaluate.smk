rule score_model:
    input:
        needs("score_model"),
    output:
        NODE_OF["score_model"].outputs,
    log:
        log_of("score_model"),
    threads: 48
    shell:
        job("score_model.py", "{threads}")
