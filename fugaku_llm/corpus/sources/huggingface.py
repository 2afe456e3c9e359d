"""Data sets on the Hugging Face Hub or in a local folder, through `datasets`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from fugaku_llm.config.sources import SourceSettings
from fugaku_llm.corpus.sources import files, spool
from fugaku_llm.corpus.sources.resolved import ResolvedSource
from fugaku_llm.corpus.sources.search import find_files
from fugaku_llm.errors import UserError, suggest
from fugaku_llm.store import read_json, write_json
from fugaku_llm.store.atomic import remove


def local_files(source: SourceSettings) -> list[files.File]:
    """The files of a data set that is a local folder; none for one on the Hub."""
    name = str(source.dataset)
    if Path(name).expanduser().is_dir() and (found := find_files(name)):
        return files.describe(found)
    if Path(name).exists() or name.startswith((".", "/", "~")) or name.count("/") > 1:
        raise UserError(
            f"Source '{source.name}': dataset {name} is neither a folder with files in it nor a "
            "name on the Hub, such as wikimedia/wikipedia. For single files, use `path`."
        )
    return []


def download(source: SourceSettings, resolved: ResolvedSource, folder: Path) -> dict[str, Any]:
    is_local = "files" in resolved.identity
    # Beside the chunks: home folders on clusters are small, and a shared cache could be stale.
    cache = folder / "cache"
    with _explained(source):
        revision = None if is_local else _pinned_revision(source, folder / "revision.json")
        dataset = _open(source, revision, cache)
        count = dataset.num_shards if source.streaming else 1

    def rows(index: int) -> Iterator[dict[str, Any]]:
        with _explained(source):
            yield from dataset.shard(count, index, contiguous=True) if count > 1 else dataset

    segments = [partial(rows, index) for index in range(count)]
    facts = spool.write(source, f"Data set {source.dataset}", segments, folder)
    if is_local and files.digest_of_files(local_files(source)) != resolved.identity["files"]:
        remove(folder)
        raise UserError(f"{source.dataset} changed during the run. Run again to use it as it is.")
    remove(cache)
    return {**facts, "revision": revision}


def read_rows(source: SourceSettings, folder: Path) -> Iterator[dict[str, Any]]:
    """Whole rows, of a data set small enough to fetch in one go. `folder` is to work in."""
    is_local = Path(str(source.dataset)).expanduser().is_dir()
    with _explained(source):
        revision = None if is_local else _pinned_revision(source, folder / "revision.json")
        yield from _open(source, revision, folder / "cache")
    remove(folder / "cache")


def _pinned_revision(source: SourceSettings, note: Path) -> str:
    """The commit that the first attempt saw, so that a resumed download never mixes two."""
    from huggingface_hub import HfApi

    if not note.exists():
        info = HfApi().dataset_info(str(source.dataset), revision=source.revision, timeout=60)
        write_json(note, {"commit": info.sha})
    return str(read_json(note)["commit"])


def _open(source: SourceSettings, revision: str | None, cache: Path) -> Any:
    import datasets

    datasets.disable_progress_bars()
    path = Path(str(source.dataset)).expanduser()
    if revision is None and any((path / n).exists() for n in ("state.json", "dataset_dict.json")):
        saved = datasets.load_from_disk(str(path))
        if isinstance(saved, dict) and source.split not in saved:
            raise ValueError(f"no split '{source.split}'. {suggest(source.split, saved)}")
        saved = saved[source.split] if isinstance(saved, dict) else saved
        return saved.to_iterable_dataset()
    return datasets.load_dataset(
        str(source.dataset if revision else path),
        source.subset,
        split=source.split,
        revision=revision,
        data_files={source.split: source.data_files} if source.data_files else None,
        streaming=source.streaming,
        cache_dir=str(cache),
    )


@contextmanager
def _explained(source: SourceSettings) -> Iterator[None]:
    """`datasets` raises many kinds of error for a wrong name, a bad file or a lost network."""
    try:
        yield
    except Exception as error:
        cause = f" ({error.__cause__})" if error.__cause__ else ""
        raise UserError(
            f"Source '{source.name}': cannot read data set {source.dataset}. "
            f"{type(error).__name__}: {f'{error}{cause}'[:1000]}\nCheck `dataset`, `subset`, "
            "`split` and `revision`, and the network. A gated data set needs `hf auth login`."
        ) from None
