rule score_model:
    input:
        needs("score_model"),
    output:
        outputs_of("score_model"),
    log:
        log_of("score_model"),
    threads: 48
    shell:
        job("score_model.py", "{threads}")
