"""llama.cpp's server on a GGUF file, and how it compares with Transformers and our tokenizer."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import requests
import torch


@contextmanager
def llama_server(gguf):
    """Yields `ask(route, **body)`."""
    if not shutil.which("llama-server"):
        stop = pytest.fail if os.environ.get("FUGAKU_LLM_TEST_LLAMA_CPP") else pytest.skip
        stop("needs llama-server, from conda-forge's llama.cpp")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address, session = f"http://127.0.0.1:{port}", requests.Session()
    session.trust_env = False
    options = f"--host 127.0.0.1 --port {port} -t 1 -np 1 -ctk f32 -ctv f32 -fa off".split()
    with Path("llama.log").open("w") as log:
        server = subprocess.Popen(["llama-server", "-m", gguf, *options], stdout=log, stderr=log)

    def ask(route, **body):
        reply = session.post(f"{address}/{route}", json=body, timeout=120)
        assert reply.ok, reply.text
        return reply.json()

    ask.address = address
    try:
        while server.poll() is None:
            with suppress(requests.ConnectionError):
                if session.get(f"{address}/health", timeout=120).ok:
                    break
            time.sleep(0.05)
        assert server.poll() is None, Path("llama.log").read_text(errors="replace")
        yield ask
    finally:
        server.kill()
        server.wait()


def both_greedily(ask, model, ids, count, banned=()):
    """llama.cpp's continuation of `ids`, and Transformers'."""
    settings = {"temperature": 0, "return_tokens": True, "cache_prompt": False}
    settings["logit_bias"] = [[token, False] for token in banned]
    theirs = ask("completion", prompt=ids, n_predict=count, **settings)["tokens"]
    whole = model.generate(
        torch.tensor([ids]),
        max_new_tokens=count,
        do_sample=False,
        suppress_tokens=list(banned) or None,
    )
    return theirs, whole[0, len(ids) :].tolist()


def their_ids(ask, text):
    return ask("tokenize", content=text, add_special=True, parse_special=False)["tokens"]
