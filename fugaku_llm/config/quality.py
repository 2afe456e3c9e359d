"""Thresholds of the `quality` stage."""

from fugaku_llm.config.base import Section


class QualityOptions(Section):
    pass
