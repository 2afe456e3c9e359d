"""The `instruct` section."""

from fugaku_llm.config.base import Section


class InstructSettings(Section):
    pass
