"""The nodes against the stored plan, and against the jobs that Snakemake derives from the rules."""

import json
from pathlib import Path

import pytest

from fugaku_llm.dag.damage import mend_store
from fugaku_llm.store.artifact import artifacts_in
from tests.pins.everything import CONFIGS, jobs_of, plan_of, write_inputs


@pytest.fixture(autouse=True)
def _inputs(workdir):
    write_inputs()


@pytest.mark.parametrize("name", CONFIGS)
def test_every_artifact_is_a_node_and_every_need_is_a_nodes_output(name):
    plan = plan_of(name)
    made = {output for node in plan.nodes() for output in node.outputs}
    assert {file for node in plan.nodes() for file in node.needs} <= made
    stored = artifacts_in(plan.model_dump(mode="json", exclude={"settings", "corpus"}))
    assert {node.artifact for node in plan.nodes() if node.target != "corpus"} == set(stored)


def test_every_rule_waits_for_what_its_node_needs():
    jobs = jobs_of("from-hub")
    for node in plan_of("from-hub").nodes():
        for output in node.outputs if node.target != "corpus" else []:
            assert set(jobs[f"{node.rule} {output}"][2:]) == set(map(str, node.needs))


def test_the_graph_is_built_without_reading_a_manifest_that_needs_mending():
    examples = plan_of("everything").instruct.examples
    examples.finish(samples=10)
    examples.manifest.write_text(json.dumps(examples.facts())[:9])
    mend_store(plan_of("everything"), dry_run=False)
    assert not examples.finished and Path("store/damaged", examples.path.name).is_dir()
