from fugaku_llm.dag.targets import STAGE_TARGETS

# A target has no output, so it runs every time and relinks results/<name>/ to the current config.
for target in STAGE_TARGETS:

    rule:
        name:
            target
        input:
            needs_of_target(target),
        localrule: True
        params:
            target=target,
        run:
            DRIVER.reach(params.target)
