from fugaku_llm.config.tokenizer import TRAINER_THREADS


rule prepare_tokenizer:
    input:
        needs("prepare_tokenizer"),
    output:
        NODE_OF["prepare_tokenizer"].outputs,
    log:
        log_of("prepare_tokenizer"),
    threads: TRAINER_THREADS
    shell:
        job("prepare_tokenizer.py")


rule measure_tokenizer:
    input:
        needs("measure_tokenizer"),
    output:
        NODE_OF["measure_tokenizer"].outputs,
    log:
        log_of("measure_tokenizer"),
    shell:
        job("measure_tokenizer.py")
