from fugaku_llm.config.tokenizer import TRAINER_THREADS

if has("fetch_tokenizer"):

    rule fetch_tokenizer:
        output:
            outputs_of("fetch_tokenizer"),
        log:
            log_of("fetch_tokenizer"),
        localrule: True
        shell:
            job("fetch_tokenizer.py")


rule prepare_tokenizer:
    input:
        needs("prepare_tokenizer"),
    output:
        outputs_of("prepare_tokenizer"),
    log:
        log_of("prepare_tokenizer"),
    threads: TRAINER_THREADS
    shell:
        job("prepare_tokenizer.py")


rule measure_tokenizer:
    input:
        needs("measure_tokenizer"),
    output:
        outputs_of("measure_tokenizer"),
    log:
        log_of("measure_tokenizer"),
    shell:
        job("measure_tokenizer.py")
