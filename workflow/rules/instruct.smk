if PLAN.instruct:
    TUNING = PLAN.instruct.settings(PLAN.settings)

    rule fetch_instructions:
        output:
            "store/instructions-{digest}/manifest.json",
        log:
            "store/logs/instructions-{digest}.log",
        wildcard_constraints:
            digest=DIGEST,
        localrule: True
        shell:
            job("fetch_instructions.py", "{wildcards.digest}")

    # Ahead of pretraining, so that a mistake in the instructions shows before hours are spent.
    rule prepare_instructions:
        input:
            ancient([download.manifest for download in PLAN.instruct.downloads.values()]),
            ancient(PLAN.tokens.tokenizer.manifest),
            ancient(PLAN.tokens.mixture.manifest),
            ancient([PLAN.train.start.artifact.manifest] if PLAN.train.start else []),
        output:
            PLAN.instruct.examples.manifest,
        log:
            log_of(PLAN.instruct.examples),
        priority: 1
        shell:
            job("prepare_instructions.py")

    rule tune_model:
        input:
            ancient(
                awaited(
                    PLAN.instruct.train, [PLAN.export.manifest, PLAN.instruct.examples.manifest]
                )
            ),
        output:
            PLAN.instruct.train.manifest,
        log:
            log_of(PLAN.instruct.train),
        threads: TUNING.parallel.ranks * TUNING.train.threads
        shell:
            job("tune_model.py")

    rule export_tuned:
        input:
            ancient(
                awaited(
                    PLAN.instruct.model,
                    [PLAN.instruct.train.manifest, PLAN.instruct.examples.manifest],
                )
            ),
        output:
            PLAN.instruct.model.manifest,
        log:
            log_of(PLAN.instruct.model),
        shell:
            job("export_tuned.py")
