if PLAN.train.start:

    rule fetch_starting_point:
        output:
            PLAN.train.start.artifact.manifest,
        log:
            log_of(PLAN.train.start.artifact),
        localrule: True
        shell:
            job("fetch_starting_point.py")


# Only the manifest is declared: Snakemake deletes a failed job's outputs, and checkpoints must stay.
rule pretrain:
    input:
        ancient(
            awaited(
                PLAN.train.artifact,
                PLAN.tokens.shard_outputs,
                [PLAN.train.start.artifact.manifest] if PLAN.train.start else [],
            )
        ),
    output:
        PLAN.train.artifact.manifest,
    log:
        log_of(PLAN.train.artifact),
    threads: PLAN.settings.parallel.ranks * PLAN.settings.train.threads
    shell:
        job("pretrain.py")


rule export_model:
    input:
        ancient(awaited(PLAN.export, [PLAN.train.artifact.manifest], PLAN.tokens.shard_outputs)),
    output:
        PLAN.export.manifest,
    log:
        log_of(PLAN.export),
    shell:
        job("export_model.py")
