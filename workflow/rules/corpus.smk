def needed_for(output):
    return lambda wildcards: ancient(DRIVER.graph.corpus_inputs(output.format(**wildcards)))


# Local, because compute nodes often have no network.
rule download:
    output:
        "store/download-{digest}/manifest.json",
    log:
        "store/logs/download-{digest}.log",
    wildcard_constraints:
        digest=DIGEST,
    localrule: True
    shell:
        job("download.py", "{wildcards.digest}")


# Reads a part, runs its stages, and writes its keys for dedup and near_dedup.
rule clean_part:
    input:
        needed_for("store/clean-{digest}/{part}.done"),
    output:
        "store/clean-{digest}/{part}.done",
    log:
        "store/logs/clean-{digest}-{part}.log",
    wildcard_constraints:
        digest=DIGEST,
        part=NUMBER,
    shell:
        job("clean_part.py", "{wildcards.digest}", "{wildcards.part}")


rule find_duplicates:
    input:
        needed_for("store/duplicates-{digest}/{bucket}.done"),
    output:
        "store/duplicates-{digest}/{bucket}.done",
    log:
        "store/logs/duplicates-{digest}-{bucket}.log",
    wildcard_constraints:
        digest=DIGEST,
        bucket=NUMBER,
    shell:
        job("find_duplicates.py", "{wildcards.digest}", "{wildcards.bucket}")


rule gather_parts:
    input:
        needed_for("store/gathered/{digest}.done"),
    output:
        touch("store/gathered/{digest}.done"),
    wildcard_constraints:
        digest=DIGEST,
    localrule: True


rule hold_out:
    input:
        needed_for("store/{folder}/manifest.json" if SWEEP else outputs_of("hold_out")[0]),
    output:
        outputs_of("hold_out"),
    log:
        log_of("hold_out"),
    threads: 48 if any(plan.corpus.heldout.apart for plan in GRAPH.plans) else 1
    shell:
        job("hold_out.py", "{threads}")


rule split_part:
    input:
        lambda wildcards: ancient(DRIVER.graph.heldout_for(wildcards.digest)),
    output:
        "store/corpus-{digest}/{part}.json",
    log:
        "store/logs/corpus-{digest}-{part}.log",
    wildcard_constraints:
        digest=DIGEST,
        part=NUMBER,
    shell:
        job("split_part.py", "{wildcards.digest}", "{wildcards.part}")


# Local, so that its counts and warnings reach the user's terminal. A sweep may have several.
for number, (records, manifests) in enumerate(GRAPH.summaries()):

    rule summarize_corpus:
        name:
            "summarize_corpus" + (f"_{number + 1}" if number else "")
        input:
            ancient(records),
        output:
            manifests,
        log:
            f"store/logs/{manifests[0].parent.name}.log",
        localrule: True
        shell:
            job("summarize_corpus.py")
