from fugaku_llm.cluster.internals import profile_of
from fugaku_llm.pipeline.damage import awaited
from fugaku_llm.pipeline.driver import Driver
from fugaku_llm.pipeline.records import target_files

# A project's own config comes before those on the command line. A module has only `config`.
CONFIG_FILES = sorted(workflow.configfiles, key=lambda file: file in workflow.overwrite_configfiles)

DRIVER = Driver(
    config,
    [] if len(workflow.modifier_stack) > 1 else CONFIG_FILES,
    main=workflow.is_main_process,
    dry_run=workflow.output_settings.dryrun,
    profile=profile_of(workflow),
)
PLAN = DRIVER.plan
TARGET_FILES = target_files(PLAN)
job = DRIVER.command


def log_of(artifact):
    return f"store/logs/{artifact.path.name}.log"


onstart:
    DRIVER.start(workflow)


onsuccess:
    DRIVER.succeed()


onerror:
    DRIVER.fail()
