from fugaku_llm.dag.damage import awaited
from fugaku_llm.dag.snakemake.hosting import driver_of
from fugaku_llm.dag.records import target_files

DRIVER = driver_of(workflow)
PLAN = DRIVER.plan
TARGET_FILES = target_files(PLAN)
job = DRIVER.command
# For users' own rules.
manifest_of = DRIVER.manifest_of


def log_of(artifact):
    return f"store/logs/{artifact.path.name}.log"
