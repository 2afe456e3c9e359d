"""How many ranks use one file or folder. No bound here grows with the copies of the model."""

import math

from fugaku_llm.config.parallel import ParallelSettings

RANKS_PER_FOLDER = 512
"""Fugaku allows 1,000 processes to create files in one folder at a time."""
MOST_READERS = 512
MOST_RANKS_PER_STORED_FILE = 64
"""Beyond it, a few copies of the model read a checkpoint for all."""
_COPIES_SERVED = 32


def copies_per_reader(parallel: ParallelSettings) -> int:
    return math.ceil(parallel.data / MOST_READERS)


def sample_readers(parallel: ParallelSettings) -> int:
    return math.ceil(parallel.data / copies_per_reader(parallel))


def copies_per_weight_reader(parallel: ParallelSettings) -> int:
    """Enough readers that none has to serve many, within the same bound."""
    readers = max(1, MOST_READERS // (parallel.tensor * parallel.pipeline))
    return max(_COPIES_SERVED, math.ceil(parallel.data / readers))


def crowds_files(ranks: int, files: int) -> bool:
    return ranks > MOST_RANKS_PER_STORED_FILE * files


def file_readers(parallel: ParallelSettings) -> int:
    """Of weights or a checkpoint. One more rank checks each file."""
    copies = math.ceil(parallel.data / copies_per_weight_reader(parallel))
    reading = copies * parallel.tensor * parallel.pipeline
    # A file's rectangles may be cut otherwise than the ranks'.
    return min(parallel.ranks, 1 + max(reading, 2 * MOST_RANKS_PER_STORED_FILE))
