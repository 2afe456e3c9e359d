"""The `export` section."""

from fugaku_llm.config.base import Section


class ExportSettings(Section):
    pass
