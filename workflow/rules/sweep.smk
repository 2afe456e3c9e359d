# In a sweep, what follows training is decided once the run has finished or diverged.
if SWEEP and has("pretrain"):

    checkpoint pretrain:
        input:
            needs("pretrain"),
        output:
            outputs_of("pretrain"),
        log:
            log_of("pretrain"),
        threads: cores_of("pretrain")
        shell:
            job("pretrain.py")


if SWEEP and has("tune_model"):

    checkpoint tune_model:
        input:
            needs("tune_model"),
        output:
            outputs_of("tune_model"),
        log:
            log_of("tune_model"),
        threads: cores_of("tune_model")
        shell:
            job("tune_model.py")


if SWEEP:

    rule write_sweep:
        input:
            needs_of_target("all"),
        output:
            SWEEP.artifact.manifest,
        log:
            f"store/logs/{SWEEP.artifact.path.name}.log",
        localrule: True
        shell:
            job("write_sweep.py")
