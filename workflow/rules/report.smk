rule write_report:
    input:
        needs("write_report"),
    output:
        NODE_OF["write_report"].outputs,
    log:
        log_of("write_report"),
    shell:
        job("write_report.py")
