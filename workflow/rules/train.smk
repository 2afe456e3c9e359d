if has("fetch_starting_point"):

    rule fetch_starting_point:
        output:
            outputs_of("fetch_starting_point"),
        log:
            log_of("fetch_starting_point"),
        localrule: True
        shell:
            job("fetch_starting_point.py")


if has("pretrain") and not SWEEP:

    # Only the manifest is declared, since Snakemake deletes a failed job's outputs.
    rule pretrain:
        input:
            needs("pretrain"),
        output:
            outputs_of("pretrain"),
        log:
            log_of("pretrain"),
        threads: cores_of("pretrain")
        shell:
            job("pretrain.py")


if has("skip_pretraining"):

    rule skip_pretraining:
        input:
            needs("skip_pretraining"),
        output:
            outputs_of("skip_pretraining"),
        log:
            log_of("skip_pretraining"),
        localrule: True
        shell:
            job("skip_pretraining.py")


rule export_model:
    input:
        needs("export_model"),
    output:
        outputs_of("export_model"),
    log:
        log_of("export_model"),
    shell:
        job("export_model.py")
