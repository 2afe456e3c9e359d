"""`results/<name>/`: links to whatever the store holds for the current config."""

import os
from pathlib import Path

from fugaku_llm.dag.node import Node
from fugaku_llm.dag.plan import Plan
from fugaku_llm.errors import UserError
from fugaku_llm.store import RESULTS, STORE
from fugaku_llm.store.locks import FileLock


def results_folder(plan: Plan) -> Path:
    return RESULTS / plan.settings.name


def _relink(folder: Path, links: dict[str, Path], stage: str) -> None:
    store = STORE.resolve()
    wanted = {folder / name: store / target.relative_to(STORE) for name, target in links.items()}
    for parent, folders, files in os.walk(folder, topdown=False):
        for path in (Path(parent, name) for name in (*folders, *files)):
            if path.is_symlink():
                target = Path(os.path.normpath(path.parent / path.readlink()))
                ours = str(target).startswith(f"{store}/{stage}")
                if target != wanted.get(path) and (path in wanted or ours):
                    path.unlink()
            elif path.is_dir() and not any(path.iterdir()):
                path.rmdir()
    for path, target in wanted.items():
        if path.is_symlink():
            continue
        if path.exists():
            raise UserError(f"{path} should be a link into the store. Move it away and run again.")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(os.path.relpath(target, path.parent))


def refresh_results(plan: Plan) -> None:
    """Link what is finished and unlink what belongs to another config. Users' files stay."""
    show(plan.settings.name, plan.nodes())


def show(name: str, nodes: list[Node], stage: str = "") -> None:
    """With a `stage`, links to the results of others stay."""
    (folder := RESULTS / name).mkdir(parents=True, exist_ok=True)
    with FileLock(STORE / "locks" / f"results-{name}.lock") as lock:
        lock.acquire(wait=True)
        links = {name: file for node in nodes for name, file in node.shown().items()}
        _relink(folder.resolve(), links, stage)
