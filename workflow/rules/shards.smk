rule shard_part:
    input:
        needs_by_digest("shard_part"),
    output:
        "store/shards-{digest}/part-{part}.json",
    log:
        "store/logs/shards-{digest}-{part}.log",
    wildcard_constraints:
        digest="[0-9a-f]+",
        part="[0-9]+",
    shell:
        job("shard_part.py", "{wildcards.digest}", "{wildcards.part}")


rule mix_sources:
    input:
        needs("mix_sources"),
    output:
        outputs_of("mix_sources"),
    log:
        log_of("mix_sources"),
    localrule: True
    shell:
        job("mix_sources.py")
