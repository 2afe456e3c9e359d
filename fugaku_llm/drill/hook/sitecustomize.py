"""Makes every Python process of a drilled run wait for the drill before it changes a file."""

import os
import socket
import sys
from contextlib import suppress

_CHANGES = {"open", "os.link", "os.remove", "os.rename", "os.symlink"}
_FOLDERS = {"store", "results", ".snakemake"}


def _announce(event: str, arguments: tuple) -> None:
    if event not in _CHANGES or (event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        return
    path = str(arguments[0])
    idle = path.endswith(".lock") or (event == "os.remove" and not os.path.lexists(path))
    if _FOLDERS.intersection(path.split("/")) and not idle:
        # Once the drill has struck, it no longer listens.
        with suppress(OSError), socket.socket(socket.AF_UNIX) as drill:
            drill.connect(os.environ["FUGAKU_LLM_DRILL"])
            drill.sendall(os.fsencode(f"{os.getpid()} {event.removeprefix('os.')} {path}"))
            drill.recv(1)


sys.addaudithook(_announce)
