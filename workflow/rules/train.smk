if "fetch_starting_point" in NODE_OF:

    rule fetch_starting_point:
        output:
            NODE_OF["fetch_starting_point"].outputs,
        log:
            log_of("fetch_starting_point"),
        localrule: True
        shell:
            job("fetch_starting_point.py")


if "pretrain" in NODE_OF:

    # Only the manifest is declared, since Snakemake deletes a failed job's outputs.
    rule pretrain:
        input:
            needs("pretrain"),
        output:
            NODE_OF["pretrain"].outputs,
        log:
            log_of("pretrain"),
        threads: cores_of("pretrain")
        shell:
            job("pretrain.py")

else:

    rule skip_pretraining:
        input:
            needs("skip_pretraining"),
        output:
            NODE_OF["skip_pretraining"].outputs,
        log:
            log_of("skip_pretraining"),
        localrule: True
        shell:
            job("skip_pretraining.py")


rule export_model:
    input:
        needs("export_model"),
    output:
        NODE_OF["export_model"].outputs,
    log:
        log_of("export_model"),
    shell:
        job("export_model.py")
