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
