"""From files, however they were saved, to documents."""

from fugaku_llm.corpus.readers.base import Options
from fugaku_llm.corpus.readers.file import read_file, read_records

__all__ = ["Options", "read_file", "read_records"]
