from fugaku_llm.config.tokenizer import TRAINER_THREADS


rule prepare_tokenizer:
    input:
        [ancient(file) for file in PLAN.tokens.tokenizer_inputs],
    output:
        PLAN.tokens.tokenizer.manifest,
    log:
        log_of(PLAN.tokens.tokenizer),
    threads: TRAINER_THREADS
    shell:
        job("prepare_tokenizer.py")


rule measure_tokenizer:
    input:
        ancient(PLAN.tokens.tokenizer.manifest),
        [ancient(source.artifact.manifest) for source in PLAN.corpus.sources],
    output:
        PLAN.tokens.compression.manifest,
    log:
        log_of(PLAN.tokens.compression),
    shell:
        job("measure_tokenizer.py")
