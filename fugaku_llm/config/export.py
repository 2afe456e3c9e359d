"""The `export` section."""

from fugaku_llm.config.base import Section


class ExportSettings(Section):
    gguf: bool = False
    """Also write each model as one GGUF file, for llama.cpp. Needs the extra `gguf`."""
    licence: str | None = None
    """The licence of the weights, for the model card: a Hub identifier such as apache-2.0."""
