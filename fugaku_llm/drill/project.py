"""The smallest project that runs every rule that works without the internet."""

import json
import random
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fugaku_llm.progress import log

CONFIG_FILE = "drill.json"

_WORDS = "the a cat dog river hill sees finds follows under over 猫 犬 川 山 は が を 見る 歩く"
_SOURCE = """\
import json


def rows():
    with open("texts.jsonl", encoding="utf-8") as file:
        yield from map(json.loads, file)
"""


def _sentences(seed: int, count: int, words: int) -> list[str]:
    chance = random.Random(seed)
    return [" ".join(chance.choices(_WORDS.split(), k=words)) for _ in range(count)]


def _lines(rows: Iterable[dict[str, Any]]) -> str:
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


class _Services(BaseHTTPRequestHandler):
    """Stands in for a site that serves instructions, and for a judge that rates by length."""

    def do_GET(self) -> None:
        pairs = zip(_sentences(2, 40, 3), _sentences(3, 40, 4), strict=True)
        self._reply(_lines({"instruction": asked, "output": said} for asked, said in pairs))

    def do_POST(self) -> None:
        messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
        verdict = {"role": "assistant", "content": f"[[{1 + len(str(messages)) % 10}]]"}
        self._reply(json.dumps({"choices": [{"message": verdict, "finish_reason": "stop"}]}))

    def _reply(self, text: str) -> None:
        self.send_response(200)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def handle(self) -> None:
        with suppress(ConnectionError):  # The drill has killed the caller.
            super().handle()

    def log_message(self, *arguments: Any) -> None:
        pass


def _is_installed(module: str, extra: str) -> bool:
    if not (found := find_spec(module) is not None):
        log.warning("The extra '%s' is not installed, so its rules are not drilled.", extra)
    return found


def _config(address: str) -> dict[str, Any]:
    tasks = [{"name": "blimp", "path": "pairs.jsonl"}] if _is_installed("lm_eval", "tasks") else []
    judge = {"url": address, "model": "stand-in"}
    return {
        "name": "drill",
        "sources": [{"name": "words", "use": "source.py:rows", "expected_bytes": 20_000}],
        "corpus": {"heldout_share": 0.1, "part_bytes": 10_000},
        "tokenizer": {"vocab_size": 320},
        "model": {"layers": 1, "hidden": 32, "heads": 2, "context": 192, "dropout": 0.1},
        "train": {"steps": 6, "global_batch": 4, "save_every": 2, "keep_checkpoints": 2},
        "instruct": {
            "sources": [{"name": "chat", "url": f"{address}/chat.jsonl"}],
            "train": {"steps": 4},
        },
        "evaluate": {
            "heldout_tokens": 256,
            "prompts": ["the"],
            "tasks": tasks,
            "checkpoints": [4],
            "mt_bench": {"questions": "questions.jsonl", "max_tokens": 4, "judge": judge},
        },
        "export": {"gguf": _is_installed("gguf", "gguf")},
    }


@contextmanager
def drill_project(folder: Path) -> Iterator[Path]:
    """Write the project, and serve what it asks of the network on this machine's loopback."""
    texts = _sentences(1, 100, 40)
    pairs = ({"sentence_good": s, "sentence_bad": s[::-1]} for s in _sentences(4, 4, 4))
    questions = [{"question_id": 1, "category": "writing", "turns": _sentences(5, 2, 2)}]
    with ThreadingHTTPServer(("127.0.0.1", 0), _Services) as server:
        files = {
            "source.py": _SOURCE,
            "texts.jsonl": _lines({"text": text} for text in [*texts, *texts[:5]]),
            "pairs.jsonl": _lines(pairs),
            "questions.jsonl": _lines(questions),
            CONFIG_FILE: json.dumps(_config(f"http://127.0.0.1:{server.server_port}")),
        }
        folder.mkdir()
        for name, text in files.items():
            (folder / name).write_text(text, encoding="utf-8")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield folder
        finally:
            server.shutdown()
