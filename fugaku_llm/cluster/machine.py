"""A cluster as data: its nodes and queues, read from a profile's `machine.yaml`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from pydantic import Field, ValidationError, model_validator

from fugaku_llm.bundle import ROOT
from fugaku_llm.config.base import Count, KeyProblem, Positive, Section
from fugaku_llm.config.explain import explain
from fugaku_llm.config.load import read_config
from fugaku_llm.config.site import SiteSettings, Word
from fugaku_llm.errors import UserError, suggest

GIB = 1 << 30

Sides = tuple[Count, Count, Count]
Required = tuple[Literal["group", "volumes"], ...]
Table = TypeVar("Table", bound=Section)


class Node(Section):
    architecture: str | None = None
    """As `uname -m` prints it. By default that of the login nodes."""
    cores: Count
    memory_gib: Positive
    """What a job can rely on."""
    gpus: Count | None = None
    peak_gflops: dict[str, Positive] = {}
    """Of the whole node, by precision."""
    memory_gb_per_second: Positive | None = None
    network: Literal["tofu", "switch"] = "switch"

    @property
    def memory_bytes(self) -> int:
        return int(self.memory_gib * GIB)


class Queue(Section):
    name: Word | None = None
    """A PJM resource group or a Slurm partition. By default the scheduler's own choice."""
    scheduler: Literal["pjm", "slurm"] = "pjm"
    node: str = "compute"
    min_nodes: Count = 1
    max_nodes: Count = 1
    hours: Positive
    unit: Sides | None = None
    """A torus is made of whole blocks of this shape. Without it, jobs ask for a plain count."""
    torus: str = Field(default="torus", pattern=r"^[a-z:-]+$")
    """What follows a shape in `node=`."""
    scattered: bool = True
    """Whether a job may also ask for a plain count."""
    automatic: bool = True
    """Whether jobs that name no queue may go here."""


class Rules(Section):
    """What a site's storage allows. `plan` holds a run to those that are given."""

    nodes_per_file: Count | None = None
    processes_per_file: Count | None = None
    writers_per_folder: Count | None = None
    entries_per_folder: Count | None = None
    open_files_per_node: Count | None = None
    stripes: Count | None = None
    """LLIO's default `stripe-count`. A large file counts as open once for each."""
    quota_gib: Positive | None = None
    quota_files: Count | None = None


class Group(Section):
    """What differs for the members of one group."""

    queues: tuple[Word, ...] = Field(min_length=1)
    """The only ones that take its jobs."""
    required: Required = ()
    pjsub_options: tuple[str, ...] = ()
    rules: Rules = Rules()


class Machine(Section):
    format_version: Literal[1] = 1
    name: str
    nodes: dict[str, Node]
    """Kinds of node. Training runs on the one called `compute`."""
    queues: list[Queue] = Field(min_length=1)
    """A job goes to the first that it fits."""
    longest_sides: Sides | None = None
    """Of a job's torus."""
    required: Required = ()
    """The `site` keys without which PJM refuses a job."""
    limits: dict[Word, Word] = {}
    """Added to every job's `pjsub -L`."""
    local_disk: Word | None = None
    """LLIO's `localtmp-size`, for the unpacked environment. Leave it out where there is no LLIO."""
    rank_prefix: tuple[str, ...] = ()
    """Stands before each training rank's command."""
    pjsub_options: tuple[str, ...] = ()
    """Those that a script may not hold."""
    rules: Rules = Rules()
    groups: dict[Word, Group] = {}

    @property
    def compute(self) -> Node:
        return self.nodes["compute"]

    @property
    def scheduler(self) -> str:
        """That of the compute nodes."""
        return next(queue.scheduler for queue in self.queues if queue.node == "compute")

    @model_validator(mode="after")
    def _queues_have_nodes(self) -> Self:
        for number, queue in enumerate(self.queues):
            if queue.node not in self.nodes:
                problem = f"there is no node '{queue.node}'. {suggest(queue.node, self.nodes)}"
                raise KeyProblem(f"queues.{number}.node", problem)
        if all(queue.node != "compute" for queue in self.queues):
            raise KeyProblem("queues", "none has the node 'compute', on which training runs.")
        usable = {queue.name or "" for queue in self.queues if queue.node == "compute"}
        for name, group in self.groups.items():
            if usable.isdisjoint(group.queues):
                problem = f"none is a queue of compute nodes. {suggest(group.queues[0], usable)}"
                raise KeyProblem(f"groups.{name}.queues", problem)
        return self


def profile_file(profile: str, name: str) -> Path:
    """A file of a profile. As in Snakemake, the working directory's `profiles/` comes first."""
    places = [folder / profile / name for folder in (Path(), Path("profiles"), ROOT / "profiles")]
    if found := next((path for path in places if path.is_file()), None):
        return found
    known = {path.parent.name for path in (ROOT / "profiles").glob(f"*/{name}")}
    raise UserError(
        f"'{profile}' is no file, nor a profile with a {name}. {suggest(profile, known)}"
    )


def _validated(kind: type[Table], content: Mapping[str, Any], where: str) -> Table:
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        raise UserError(f"{where}{explain(error, content, {})}") from None


def read_table(kind: type[Table], path: Path) -> Table:
    return _validated(kind, read_config(path), f"{path}: ")


def read_site(config: Mapping[str, Any]) -> SiteSettings:
    """The `site` section of any workflow's config."""
    return _validated(SiteSettings, config.get("site") or {}, "site.")


def _with_later_keys(machine: Machine, name: str) -> Machine:
    """A project's copy of one of our tables may be older than its `rules`."""
    ours = ROOT / "profiles" / name / "machine.yaml"
    if "rules" in machine.model_fields_set or not ours.is_file():
        return machine
    if (new := read_table(Machine, ours)).name != machine.name:
        return machine
    names = {queue.name for queue in machine.queues}
    groups = {key: group for key, group in new.groups.items() if names.issuperset(group.queues)}
    return machine.model_copy(
        update={"rules": new.rules, "groups": groups, "limits": new.limits | machine.limits}
    )


def _for_group(machine: Machine, group: Group) -> Machine:
    queues = [queue for queue in machine.queues if queue.name in group.queues]
    changes = {
        "queues": [queue.model_copy(update={"automatic": True}) for queue in queues],
        "required": group.required,
        "pjsub_options": (*machine.pjsub_options, *group.pjsub_options),
        "rules": machine.rules.model_copy(update=group.rules.model_dump(exclude_none=True)),
    }
    return machine.model_copy(update=changes)


def load_machine(site: SiteSettings, profile: str = "fugaku") -> Machine:
    """The table that `site.machine` names, or else the profile's, as it applies to this site."""
    name = site.machine or profile
    if (path := Path(name).expanduser()).is_file():
        machine = read_table(Machine, path)
    else:
        machine = _with_later_keys(read_table(Machine, profile_file(name, "machine.yaml")), name)
    if group := machine.groups.get(site.group or ""):
        machine = _for_group(machine, group)
    sizes = site.model_dump(include={"cores", "memory_gib", "gpus"}, exclude_none=True)
    quota = site.model_dump(include={"quota_gib"}, exclude_none=True)
    ours = (option for option in machine.pjsub_options if option not in site.pjsub_options)
    changes = {
        "nodes": machine.nodes | {"compute": machine.compute.model_copy(update=sizes)},
        "rules": machine.rules.model_copy(update=quota),
        "pjsub_options": (*ours, *site.pjsub_options),
    }
    return machine.model_copy(update=changes)
