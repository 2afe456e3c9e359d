"""Gives each local job to a server: those that need PyTorch to one, and the rest to another.

The corpus and the shards are so made while PyTorch loads.
"""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from fugaku_llm.bundle import SCRIPTS
from fugaku_llm.dag.job_server import JobServer, thread_limits
from fugaku_llm.train.launch.exchange import SLOW_IMPORTS

_RANKS = (*SLOW_IMPORTS, "fugaku_llm.train.launch.rank")
_TOKENIZER = ("transformers.models.auto.tokenization_auto",)
_MODEL = (*_TOKENIZER, "transformers.modeling_utils")
# The rules that need PyTorch, and what they import only once they run.
_HEAVY = {
    **dict.fromkeys(("pretrain", "tune_model"), _RANKS),
    **dict.fromkeys(("export_model", "export_checkpoint", "export_tuned"), _TOKENIZER),
    **dict.fromkeys(("score_model", "answer_mt_bench", "run_benchmarks"), _MODEL),
    "fetch_reference": _TOKENIZER,
    "write_gguf": ("fugaku_llm.model.gguf",),
}


def _imports_of(rule: str) -> list[str]:
    script = (SCRIPTS / f"{rule}.py").read_text(encoding="utf-8")
    return [*re.findall(r"^from (\S+) import", script, re.MULTILINE), *_HEAVY.get(rule, ())]


class LocalJobs:
    def __init__(self, rules: Collection[str]) -> None:
        """`rules` are those that may come to run, by the names of their scripts."""
        self._servers: dict[bool, JobServer] = {}
        for heavy in (True, False):
            own = [rule for rule in sorted(rules) if (rule in _HEAVY) == heavy]
            if modules := [module for rule in own for module in _imports_of(rule)]:
                self._servers[heavy] = JobServer(list(dict.fromkeys(modules)))

    def run(self, words: Sequence[str], threads: int, temporary: str | None) -> int | None:
        """A script's exit status, or None if it must be started in the usual way."""
        server = self._servers.get(Path(words[0]).stem in _HEAVY)
        if not (server and server.alive):
            return None
        folders = dict.fromkeys(("TMPDIR", "TMP", "TEMP"), str(temporary)) if temporary else {}
        return server.run(words, thread_limits(threads) | folders)

    def stop(self) -> None:
        while self._servers:
            self._servers.popitem()[1].stop()
