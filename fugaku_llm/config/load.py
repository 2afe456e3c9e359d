"""From config files to validated settings."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from pydantic import ValidationError

from fugaku_llm.bundle import DEFAULT_CONFIG
from fugaku_llm.config import recipe, sweep
from fugaku_llm.config.base import KeyProblem
from fugaku_llm.config.explain import explain
from fugaku_llm.config.merging import SYNONYMS, merge
from fugaku_llm.config.numerals import keep_spelling, leaves, respelt
from fugaku_llm.config.run import Settings
from fugaku_llm.errors import UserError


def _key_lines(path: Path, node: yaml.Node, prefix: tuple[str, ...] = ()) -> dict[tuple, str]:
    """Where each key stands. A repeated key is refused, as YAML would keep the last in silence."""
    children: list[tuple[str, yaml.Node, yaml.Node]] = []
    if isinstance(node, yaml.MappingNode):
        children = [(str(key.value), key, value) for key, value in node.value]
    elif isinstance(node, yaml.SequenceNode):
        children = [(str(index), item, item) for index, item in enumerate(node.value)]
    places: dict[tuple, str] = {}
    for name, key, value in children:
        place = f"{path}, line {key.start_mark.line + 1}"
        if (*prefix, name) in places:
            raise UserError(f"{place}: '{name}' is given twice. Merge the two.")
        places[*prefix, name] = place
        places |= _key_lines(path, value, (*prefix, name))
    return places


def _load(path: Path, raw: bytes) -> tuple[Any, dict[tuple, str]]:
    if (root := yaml.compose(raw, yaml.SafeLoader)) is None:
        return None, {}
    places = _key_lines(path, root)
    for node in keep_spelling(root):
        raise UserError(
            f"{path}, line {node.start_mark.line + 1}: YAML would read {node.value} as "
            f"{yaml.safe_load(node.value)}. Put it in quotes, or write a plain number."
        )
    return yaml.SafeLoader("").construct_document(root), places


def _parse(path: Path) -> tuple[dict[str, Any], dict[tuple, str]]:
    try:
        content, places = _load(path, raw := path.read_bytes())
    except OSError as error:
        raise UserError(f"Cannot read the config {path}: {error.strerror}.") from None
    except yaml.reader.ReaderError as error:
        line = raw.count(b"\n", 0, error.position) + 1
        raise UserError(
            f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8."
        ) from None
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        where = f", line {mark.line + 1}" if mark else ""
        raise UserError(
            f"{path}{where}: not valid YAML ({error.problem}). "
            "Indent with spaces, put a plain space after each key's ':', leave out Markdown's "
            "fences, and quote values that hold ':' or start with '*'."
        ) from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold keys and values, such as 'name: my-run'.")
    return content, places


def read_config(path: Path) -> dict[str, Any]:
    return _parse(path)[0]


def _not_in(config: Mapping[str, Any], layers: list[Any]) -> dict[str, Any]:
    rest = {}
    for key, value in config.items():
        given = [layer[key] for layer in layers if isinstance(layer, Mapping) and key in layer]
        if isinstance(value, Mapping) and given:
            if inner := _not_in(value, given):
                rest[key] = inner
        elif given[-1:] != [value]:
            rest[key] = value
    return rest


def as_typed(
    config: dict[str, Any], files: Sequence[Path], words: Sequence[str], *, nested: bool = False
) -> dict[str, Any]:
    """A copy of Snakemake's `config`, with numbers as these files and `--config` words spell them.

    A module's config may be `nested` anywhere in its host's files.
    """
    spellings: dict[tuple, Any] = {}
    for file in files:
        # What is wrong with a file of ours is said when the settings are loaded.
        with suppress(yaml.YAMLError, OSError, ValueError, RecursionError):
            theirs = dict(leaves(yaml.safe_load(raw := file.read_bytes())))
            if root := yaml.compose(raw, yaml.SafeLoader):
                list(keep_spelling(root))
                for path, ours in leaves(yaml.SafeLoader("").construct_document(root)):
                    if type(number := theirs.get(path)) in (int, float):
                        depths = range(len(path) if nested else 1)
                        spellings |= {(path[depth:], number): ours for depth in depths}
    for key, _, typed in (word.partition("=") for word in words):
        if type(config.get(key)) in (int, float):
            spellings[(key,), config[key]] = typed
    return dict(respelt(config, spellings))


def overrides_in(config: Mapping[str, Any], files: Sequence[Path]) -> dict[str, Any]:
    """What Snakemake's merged `config` holds beyond these files, as from `--config`."""
    return _not_in(config, [read_config(path) for path in files])


class Variant(NamedTuple):
    """One run of a sweep, still under the sweep's name."""

    values: dict[str, Any]
    settings: Settings


def _validated(config: dict[str, Any], places: Mapping[tuple, str]) -> Settings:
    try:
        return Settings.model_validate(config)
    except ValidationError as error:
        raise UserError(explain(error, config, places)) from None


def _under_recipe(config: dict[str, Any], places: Mapping[tuple, str]) -> Settings:
    given = config
    if config.get("recipe") == "modern":
        config = recipe.under(recipe.choices(config), config)
        # `min_lr` can be judged only once the rate is known.
        draft = (
            merge(config, {"train": {"min_lr": None}})
            if isinstance(config["train"], dict)
            else config
        )
        config = recipe.under(recipe.rates(_validated(draft, places)), config)
    settings = _validated(config, places)
    for section in ("corpus", "model", "train"):
        filled = (config.get(section) or {}).keys() - (given.get(section) or {}).keys()
        # So that `model_fields_set` tells what the user typed.
        getattr(settings, section).model_fields_set.difference_update(filled)
    return settings


def _names_only_references(config: dict[str, Any]) -> bool:
    match config:
        case {"model": {"init_from": str()}}:
            return False
        case {"sources": [], "evaluate": {"references": [_, *_]}}:
            return True
    return False


def _settings_of(config: dict[str, Any], places: dict[tuple, str], own_sources: bool) -> Settings:
    if _names_only_references(config) and not {("train", "steps"), ("train", "tokens")} & {*places}:
        config = merge(config, {"train": {"steps": 0}})
    settings = _under_recipe(config, places)
    for keys in SYNONYMS:
        if len(given := [key for key in keys if config["train"].get(key) is not None]) > 1:
            raise UserError(f"train.{given[0]} and train.{given[1]} say the same thing. Keep one.")
    if not (settings.learns_from_sources or own_sources):
        return settings.model_copy(update={"sources": []})
    return settings


def _overlaid(places: dict[tuple, str], lines: dict[tuple, str], content: Any) -> dict[tuple, str]:
    """What a later file has replaced stands nowhere any more."""

    def survives(path: tuple) -> bool:
        value = content
        for key in path[:-1]:
            if not isinstance(value, Mapping) or key not in value:
                break
            value = value[key]
        return isinstance(value, Mapping | None)

    return {path: place for path, place in places.items() if survives(path)} | lines


def _pointing_at_sweep(places: dict[tuple, str], keys: Iterable[str]) -> dict[tuple, str]:
    """A swept key's wrong value stands in the sweep, wherever else the key is given."""
    for key in keys:
        if place := places.get(("sweep", key)) or places.get(("sweep", *key.split("."))):
            path = tuple(sweep.path_of(key))
            places = {k: v for k, v in places.items() if k[: len(path)] != path} | {path: place}
    return places


def _variant(
    config: dict[str, Any], values: dict[str, Any], places: dict[tuple, str], own_sources: bool
) -> Variant:
    try:
        return Variant(values, _settings_of(sweep.assigned(config, values), places, own_sources))
    except UserError as error:
        if not values:
            raise
        which = ", ".join(f"{key}: {value}" for key, value in values.items())
        raise UserError(f"{error}\nThis is in the sweep's run with {which}") from None


def load_variants(files: Sequence[Path] = (), overrides: Mapping[str, Any] = {}) -> list[Variant]:
    """The default config, then each file, then `overrides`: one run, or those of a `sweep`.

    The default config's recipe holds only if it is among the files. A run that learns nothing
    from sources does not inherit the default ones.
    """
    config = {key: value for key, value in read_config(DEFAULT_CONFIG).items() if key != "recipe"}
    places: dict[tuple, str] = {}
    for path in files:
        content, lines = _parse(path)
        config = merge(config, content)
        if path != DEFAULT_CONFIG:
            places = _overlaid(places, lines, content)
    config = merge(config, overrides)
    own_sources = ("sources",) in places or "sources" in overrides
    try:
        swept = sweep.swept_values({} if (given := config.pop("sweep", None)) is None else given)
        places, own_sources = _pointing_at_sweep(places, swept), own_sources or "sources" in swept
        return [_variant(config, each, places, own_sources) for each in sweep.combinations(swept)]
    except KeyProblem as problem:
        place = places.get(("sweep", problem.key)) or places.get(("sweep",))
        name = f"sweep.{problem.key}".rstrip(".")
        raise UserError(f"{f'{place}: ' if place else ''}{name}: {problem}") from None


def load_settings(files: Sequence[Path] = (), overrides: Mapping[str, Any] = {}) -> Settings:
    """As `load_variants`. Of a sweep, the first run."""
    return load_variants(files, overrides)[0].settings
