from fugaku_llm.dag.snakemake.hosting import driver_of, place_rules

DRIVER = driver_of(workflow)
GRAPH, SWEEP = DRIVER.graph, DRIVER.sweep
DIGEST, NUMBER = "[0-9a-f]{16}", "[0-9]+"
# For the jobs that can find a mistake before hours are spent.
FIRST = 1
job = DRIVER.command
has, outputs_of, log_of, cores_of = GRAPH.has, GRAPH.outputs, GRAPH.log, GRAPH.cores
# For users' own rules.
manifest_of = DRIVER.manifest_of


def settled(files):
    """Inputs whose age reruns nothing. A function gives them for a job's wildcards."""
    return (lambda wildcards: ancient(files(wildcards))) if callable(files) else ancient(files)


def needs(rule):
    return settled(GRAPH.needs(rule))


def needs_by_digest(rule):
    return settled(GRAPH.needs_by_digest(rule))


def needs_of_target(target):
    def wait_for(rule, folder):
        getattr(checkpoints, rule).get(folder=folder)

    return [settled(each) for each in GRAPH.targets(target, wait_for)]
