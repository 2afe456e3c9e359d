from fugaku_llm.corpus.jobs import JobGraph

CORPUS_JOBS = JobGraph(PLAN.corpus)


def needed_for(output):
    return lambda wildcards: ancient(CORPUS_JOBS.inputs(output.format(**wildcards)))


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
        ancient(CORPUS_JOBS.inputs(str(PLAN.corpus.heldout.artifact.manifest))),
    output:
        PLAN.corpus.heldout.artifact.manifest,
    log:
        f"store/logs/{PLAN.corpus.heldout.artifact.path.name}.log",
    shell:
        job("hold_out.py")


rule split_part:
    input:
        ancient(PLAN.corpus.heldout.artifact.manifest),
    output:
        "store/corpus-{digest}/{part}.json",
    log:
        "store/logs/corpus-{digest}-{part}.log",
    wildcard_constraints:
        digest=DIGEST,
        part=NUMBER,
    shell:
        job("split_part.py", "{wildcards.digest}", "{wildcards.part}")


if PLAN.corpus.sources:

    # Local, so that its counts and warnings reach the user's terminal.
    rule summarize_corpus:
        input:
            ancient(CORPUS_JOBS.part_records),
        output:
            PLAN.corpus.outputs,
        log:
            log_of("summarize_corpus"),
        localrule: True
        shell:
            job("summarize_corpus.py")
