def described_by_cards(wildcards):
    files = [model.manifest for model in PLAN.release.models.values()]
    files.append(PLAN.tokens.mixture.manifest)
    if PLAN.train.start:
        files.append(PLAN.train.start.artifact.manifest)
    if PLAN.instruct:
        files += [PLAN.instruct.examples.manifest, PLAN.instruct.train.manifest]
    if wildcards.digest == PLAN.release.scored_cards.digest:
        files.append(PLAN.release.scores.manifest)
    return ancient(files)


# Runs twice: without scores for the target `export`, and with them for `evaluate`.
rule write_cards:
    input:
        described_by_cards,
    output:
        "store/cards-{digest}/manifest.json",
    log:
        "store/logs/cards-{digest}.log",
    wildcard_constraints:
        digest=DIGEST,
    localrule: True
    shell:
        job("write_cards.py", "{wildcards.digest}")


rule write_gguf:
    input:
        lambda wildcards: ancient(PLAN.release.model_behind(wildcards.digest)[0].manifest),
    output:
        "store/gguf-{digest}/manifest.json",
    log:
        "store/logs/gguf-{digest}.log",
    wildcard_constraints:
        digest=DIGEST,
    shell:
        job("write_gguf.py", "{wildcards.digest}")


# The target `export`, with GGUF files whatever the config says.
rule gguf:
    input:
        ancient(TARGET_FILES["export"]),
        ancient([gguf.manifest for gguf in PLAN.release.ggufs.values()]),
    localrule: True
    run:
        DRIVER.reach("export")
