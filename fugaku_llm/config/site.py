"""The `site` section."""

from fugaku_llm.config.base import Section


class SiteSettings(Section):
    pass
