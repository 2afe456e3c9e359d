from snakemake.utils import min_version

min_version("9.27")


include: "workflow/rules/common.smk"
include: "workflow/rules/corpus.smk"
include: "workflow/rules/tokenizer.smk"
include: "workflow/rules/shards.smk"
include: "workflow/rules/train.smk"
include: "workflow/rules/instruct.smk"
include: "workflow/rules/evaluate.smk"
include: "workflow/rules/scores.smk"
include: "workflow/rules/release.smk"
include: "workflow/rules/report.smk"
include: "workflow/rules/sweep.smk"
include: "workflow/rules/targets.smk"
include: "workflow/rules/places.smk"


rule all:
    input:
        needs_of_target("all"),
        ancient([SWEEP.artifact.manifest] if SWEEP else []),
    localrule: True
    run:
        DRIVER.reach("all")
