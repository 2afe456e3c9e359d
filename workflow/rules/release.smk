# Runs twice: without scores for the target `export`, and with them for `evaluate`.
rule write_cards:
    input:
        needs_by_digest("write_cards"),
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
        needs_by_digest("write_gguf"),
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
        needs_of_target("gguf"),
    localrule: True
    run:
        DRIVER.reach("export")
