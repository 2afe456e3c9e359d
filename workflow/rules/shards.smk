def clean_text_of_shards(wildcards):
    """Nothing for a source of type `shards`, which skips the corpus."""
    name = PLAN.tokens.source_of(wildcards.digest).name
    return [ancient(s.artifact.manifest) for s in PLAN.corpus.sources if s.name == name]


rule shard_part:
    input:
        ancient(PLAN.tokens.tokenizer.manifest),
        clean_text_of_shards,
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
        ancient(PLAN.tokens.tokenizer.manifest),
        [ancient(marker) for marker in PLAN.tokens.markers],
    output:
        PLAN.tokens.mixture.manifest,
    log:
        log_of(PLAN.tokens.mixture),
    localrule: True
    shell:
        job("mix_sources.py")
