rule write_report:
    input:
        needs("write_report"),
    output:
        outputs_of("write_report"),
    log:
        log_of("write_report"),
    shell:
        job("write_report.py")
