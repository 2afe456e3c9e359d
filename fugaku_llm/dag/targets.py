"""The targets' names. The command line reads them, so this imports nothing."""

STAGE_TARGETS = ("corpus", "tokenizer", "shards", "train", "export", "evaluate")
"""In the order in which they run. `all` adds the report."""

BEFORE_TRAINING = STAGE_TARGETS[: STAGE_TARGETS.index("train")]
