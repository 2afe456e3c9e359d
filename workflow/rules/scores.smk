SCORES = PLAN.scores


def scoring_inputs(wildcards):
    scoring = SCORES.results[wildcards.digest]
    data = [scoring.benchmark.data.manifest] if scoring.benchmark else PLAN.tokens.shard_outputs
    return awaited(scoring.result, [scoring.model.artifact.manifest], data)


if SCORES and SCORES.benchmarks:

    rule fetch_tasks:
        output:
            "store/task-{digest,[0-9a-f]+}/manifest.json",
        log:
            "store/logs/task-{digest}.log",
        localrule: True
        shell:
            job("fetch_tasks.py", "{wildcards.digest}")


if SCORES and SCORES.references:

    rule fetch_reference:
        output:
            "store/reference-{digest,[0-9a-f]+}/manifest.json",
        log:
            "store/logs/reference-{digest}.log",
        localrule: True
        shell:
            job("fetch_reference.py", "{wildcards.digest}")


if SCORES and SCORES.checkpoints:

    rule export_checkpoint:
        input:
            ancient(
                lambda wildcards: awaited(
                    SCORES.checkpoints[wildcards.digest].artifact,
                    [PLAN.train.artifact.manifest],
                    PLAN.tokens.shard_outputs,
                )
            ),
        output:
            "store/step-{digest,[0-9a-f]+}/manifest.json",
        log:
            "store/logs/step-{digest}.log",
        shell:
            job("export_checkpoint.py", "{wildcards.digest}")


if SCORES and SCORES.scorings:

    rule run_benchmarks:
        input:
            ancient(scoring_inputs),
        output:
            "store/benchmark-{digest,[0-9a-f]+}/manifest.json",
        log:
            "store/logs/benchmark-{digest}.log",
        threads: 48
        shell:
            job("run_benchmarks.py", "{wildcards.digest}", "{threads}")


if SCORES and (MT_BENCH := SCORES.mt_bench):

    rule fetch_mt_bench:
        output:
            MT_BENCH.questions.manifest,
        log:
            log_of(MT_BENCH.questions),
        localrule: True
        shell:
            job("fetch_mt_bench.py")

    rule answer_mt_bench:
        input:
            ancient(
                awaited(
                    MT_BENCH.answers,
                    [MT_BENCH.questions.manifest, MT_BENCH.model.artifact.manifest],
                )
            ),
        output:
            MT_BENCH.answers.manifest,
        log:
            log_of(MT_BENCH.answers),
        threads: 48
        shell:
            job("answer_mt_bench.py", "{threads}")


if SCORES and SCORES.mt_bench and SCORES.mt_bench.verdicts:

    rule judge_mt_bench:
        input:
            ancient([MT_BENCH.questions.manifest, MT_BENCH.answers.manifest]),
        output:
            MT_BENCH.verdicts.manifest,
        log:
            log_of(MT_BENCH.verdicts),
        localrule: True
        shell:
            job("judge_mt_bench.py")


if SCORES:

    rule gather_scores:
        input:
            ancient([PLAN.evaluation.manifest, *SCORES.downloads(), *SCORES.parts()]),
        output:
            SCORES.table.manifest,
        log:
            log_of(SCORES.table),
        localrule: True
        shell:
            job("gather_scores.py")
