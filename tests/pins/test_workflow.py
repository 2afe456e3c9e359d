"""Every name, job, link and place of a config that switches everything on."""

import json
from pathlib import Path

import pytest

from fugaku_llm.dag.driver import Driver
from fugaku_llm.dag.placement import Placement
from fugaku_llm.dag.records import updated_record
from fugaku_llm.dag.results import refresh_results
from fugaku_llm.processes import DRIVER_VARIABLE
from fugaku_llm.store.artifact import artifacts_in
from tests.pins.everything import CONFIGS, jobs_of, plan_of, write_inputs

RESULTS = ("tokenizer", "train", "model", "evaluation", "report")
TUNED = ("instruct/train", "instruct/model")


@pytest.fixture(autouse=True)
def _inputs(workdir, monkeypatch):
    monkeypatch.setenv(DRIVER_VARIABLE, "")
    write_inputs()


@pytest.mark.parametrize("name", CONFIGS)
def test_the_stored_plan_and_its_targets(name, pinned, workdir):
    # As the release left it: a continued run that is not finished gains jobs for step 0.
    plan_of(name).report.finish()
    plan = plan_of(name)
    file = plan.write()
    stored = json.loads(file.read_text().replace(str(workdir), "."))
    driver = Driver(CONFIGS[name], [], main=False, dry_run=True)
    results = RESULTS + TUNED * (name != "plain")
    pinned(
        f"plan-{name}",
        {
            "artifacts": [artifact.path.name for artifact in artifacts_in(stored)],
            **{f"plan.{part}": content for part, content in stored.items()},
            **{f"target.{t}": files for t, files in updated_record(plan, file).stages.items()},
            "manifest_of": {result: driver.manifest_of(result) for result in results},
        },
    )


@pytest.mark.parametrize("name", ["plain", "everything"])
def test_the_links_to_finished_results(name, pinned):
    plan = plan_of(name)
    for artifact in artifacts_in(plan.model_dump(mode="json")):
        artifact.path.mkdir(parents=True, exist_ok=True)
        for file in ("tokenizer.model", "table.csv", "train.bin", "train.idx", ".journal"):
            (artifact.path / file).touch()
        artifact.finish()
    for source in plan.corpus.sources:
        (source.artifact.path / "train-00000.parquet").touch()
    for output in plan.corpus.outputs:
        Path(output).touch()
    refresh_results(plan)
    links = sorted(path for path in Path("results").rglob("*") if path.is_symlink())
    pinned(f"links-{name}", {str(link): str(link.readlink()).lstrip("./") for link in links})


@pytest.mark.parametrize("name", ["plain", "from-folder"])
def test_each_jobs_inputs(name, pinned):
    scores = plan_of(name).scores
    zero = [s for s in scores.scorings if s.model.step == 0] if scores else []
    added = {str(each.manifest) for s in zero for each in (s.model.artifact, s.result)}
    jobs = {
        job: [field for field in fields if field not in added]
        for job, fields in jobs_of(name).items()
        if job.split()[-1] not in added
    }
    pinned(f"jobs-{name}", jobs)


@pytest.mark.parametrize("profile", ["fugaku", "slurm"])
def test_each_rules_resources_and_launcher(profile, pinned):
    placement = Placement(profile, plan_of("from-folder", parallel={"pipeline": 2}))
    queued = [rule for rule, place in placement.places.items() if place.place != "login"]
    found = {}
    for rule in queued:
        resources, threads = placement.resources(rule, 48, lambda wildcards: "out/file")
        fixed = {key: value({}) if callable(value) else value for key, value in resources.items()}
        found[rule] = [dict(sorted(fixed.items())), threads, placement.prelude(rule)]
    pinned(f"places-{profile}", found)
