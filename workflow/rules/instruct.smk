if has("tune_model"):

    rule fetch_instructions:
        output:
            "store/instructions-{digest}/manifest.json",
        log:
            "store/logs/instructions-{digest}.log",
        wildcard_constraints:
            digest=DIGEST,
        priority: FIRST
        localrule: True
        shell:
            job("fetch_instructions.py", "{wildcards.digest}")

    rule prepare_instructions:
        input:
            needs("prepare_instructions"),
        output:
            outputs_of("prepare_instructions"),
        log:
            log_of("prepare_instructions"),
        priority: FIRST
        shell:
            job("prepare_instructions.py")

    if not SWEEP:

        rule tune_model:
            input:
                needs("tune_model"),
            output:
                outputs_of("tune_model"),
            log:
                log_of("tune_model"),
            threads: cores_of("tune_model")
            shell:
                job("tune_model.py")

    rule export_tuned:
        input:
            needs("export_tuned"),
        output:
            outputs_of("export_tuned"),
        log:
            log_of("export_tuned"),
        shell:
            job("export_tuned.py")
