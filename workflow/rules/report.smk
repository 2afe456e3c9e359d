from fugaku_llm.dag.snakemake.internals import is_standalone


rule write_report:
    input:
        needs("write_report"),
    output:
        outputs_of("write_report"),
    log:
        log_of("write_report"),
    shell:
        job("write_report.py")


# Another name for `all`, as `status` calls the last stage. A project that includes us may have a
# rule of that name itself.
if is_standalone(workflow):

    rule:
        name:
            "report"
        input:
            needs_of_target("all"),
            ancient([SWEEP.artifact.manifest] if SWEEP else []),
        localrule: True
        run:
            DRIVER.reach("all")
