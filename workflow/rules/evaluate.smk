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


rule write_report:
    input:
        [
            ancient(file)
            for name, files in TARGET_FILES.items()
            if name != "report"
            for file in files
        ],
    output:
        PLAN.report.manifest,
    log:
        log_of(PLAN.report),
    shell:
        job("write_report.py")
