from fugaku_llm.config.tokenizer import TRAINER_THREADS

if "fetch_tokenizer" in NODE_OF:

    rule fetch_tokenizer:
        output:
            NODE_OF["fetch_tokenizer"].outputs,
        log:
            log_of("fetch_tokenizer"),
        localrule: True
        shell:
            job("fetch_tokenizer.py")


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
