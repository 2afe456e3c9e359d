if has("fetch_tasks"):

    rule fetch_tasks:
        output:
            "store/task-{digest,[0-9a-f]+}/manifest.json",
        log:
            "store/logs/task-{digest}.log",
        priority: FIRST
        localrule: True
        shell:
            job("fetch_tasks.py", "{wildcards.digest}")


if has("fetch_reference"):

    rule fetch_reference:
        output:
            "store/reference-{digest,[0-9a-f]+}/manifest.json",
        log:
            "store/logs/reference-{digest}.log",
        priority: FIRST
        localrule: True
        shell:
            job("fetch_reference.py", "{wildcards.digest}")


if has("export_checkpoint"):

    rule export_checkpoint:
        input:
            needs_by_digest("export_checkpoint"),
        output:
            "store/step-{digest,[0-9a-f]+}/manifest.json",
        log:
            "store/logs/step-{digest}.log",
        shell:
            job("export_checkpoint.py", "{wildcards.digest}")


if has("run_benchmarks"):

    rule run_benchmarks:
        input:
            needs_by_digest("run_benchmarks"),
        output:
            "store/benchmark-{digest,[0-9a-f]+}/manifest.json",
        log:
            "store/logs/benchmark-{digest}.log",
        threads: 48
        shell:
            job("run_benchmarks.py", "{wildcards.digest}", "{threads}")


if has("fetch_mt_bench"):

    rule fetch_mt_bench:
        output:
            outputs_of("fetch_mt_bench"),
        log:
            log_of("fetch_mt_bench"),
        priority: FIRST
        localrule: True
        shell:
            job("fetch_mt_bench.py")

    rule answer_mt_bench:
        input:
            needs("answer_mt_bench"),
        output:
            outputs_of("answer_mt_bench"),
        log:
            log_of("answer_mt_bench"),
        threads: 48
        shell:
            job("answer_mt_bench.py", "{threads}")


if has("judge_mt_bench"):

    rule judge_mt_bench:
        input:
            needs("judge_mt_bench"),
        output:
            outputs_of("judge_mt_bench"),
        log:
            log_of("judge_mt_bench"),
        localrule: True
        shell:
            job("judge_mt_bench.py")


if has("gather_scores"):

    rule gather_scores:
        input:
            needs("gather_scores"),
        output:
            outputs_of("gather_scores"),
        log:
            log_of("gather_scores"),
        localrule: True
        shell:
            job("gather_scores.py")
