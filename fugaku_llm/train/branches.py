"""Under `wsd`, a run takes over the stable steps that another run of its trunk has taken."""

import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from fugaku_llm.errors import UserError
from fugaku_llm.progress import log, notify
from fugaku_llm.store import STORE, read_json, write_json
from fugaku_llm.store.atomic import link_or_copy, remove, sync
from fugaku_llm.train.checkpoints.index import verified_index
from fugaku_llm.train.folder import RunFacts, RunFolder

_TRUNK = "trunk.json"
_INPUTS = {"tokenizer_checksum", "token_counts_digest", "sample_order", "first_sample"}


def relatives(trunk: str) -> Iterator[tuple[RunFolder, int]]:
    """The stored runs of a trunk, each with its last stable step."""
    for file in sorted(STORE.glob(f"train-*/{_TRUNK}")):
        with suppress(UserError, OSError, KeyError):
            if (content := read_json(file))["trunk"] == trunk:
                yield RunFolder(file.parent), content["stable_steps"]


def _shared_checkpoints(trunk: str, facts: RunFacts, stable: int) -> dict[int, list[RunFolder]]:
    found: dict[int, list[RunFolder]] = {}
    for run, their_stable in relatives(trunk):
        with suppress(UserError, OSError):
            theirs = run.facts()
            alike = theirs.model_dump(include=_INPUTS) == facts.model_dump(include=_INPUTS)
            for step in run.checkpoints() if alike and theirs.digest != facts.digest else ():
                if step <= min(stable, their_stable):
                    found.setdefault(step, []).append(run)
    return found


def _adopt(source: Path, target: Path, digest: str) -> bool:
    draft = target.with_name(f".draft-{time.time_ns()}")
    try:
        shutil.copytree(source, draft, copy_function=link_or_copy)
        verified_index(draft).model_copy(update={"run": digest}).write(draft)
        draft.rename(target)
    except (UserError, OSError) as error:
        log.warning("%s cannot be reused: %s.", source, error)
        remove(draft)
        return False
    sync(target.parent)
    return True


def join_trunk(
    folder: RunFolder, facts: RunFacts, trunk: str, stable: int, kept: Iterable[int]
) -> None:
    """Link in the latest checkpoint that serves, and before it those of the `kept` steps."""
    write_json(folder.path / _TRUNK, {"trunk": trunk, "stable_steps": stable})
    stable = min(stable, facts.steps - 1)  # A run checks and scores its own last step.
    done, shared = max(folder.checkpoints(), default=0), _shared_checkpoints(trunk, facts, stable)

    def take(step: int) -> bool:
        for run in shared.get(step, ()):
            # First, so that no kill leaves the weights without the choices that made them.
            if choices := [each for each in run.precision_choices() if each.step < step]:
                folder.write_precision_choices(choices)
            if verdicts := run.collective_verdicts():
                folder.write_collective_verdicts(verdicts)
            if _adopt(run.checkpoint(step), folder.checkpoint(step), facts.digest):
                notify("Reusing the first %d steps of %s.", step, run.path)
                return True
        return False

    last = stable
    for step in sorted({step for step in kept if done < step <= stable}):
        if not take(step):
            last = step
            break
        done = step
    any(take(step) for step in sorted(shared, reverse=True) if done < step <= last)
