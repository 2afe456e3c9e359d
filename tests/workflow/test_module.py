"""Our Snakefile as a module of another workflow."""

import json

import pytest
import yaml

from fugaku_llm.bundle import ROOT
from tests.workflow.project import CONFIG, Project, jobs_in

HOST = """\
import fugaku_llm.bundle

configfile: "host.yaml"

rule all:
    input: "beside.txt"

module llm:
    snakefile: str(fugaku_llm.bundle.SNAKEFILE)
    config: config["llm"]

use rule * from llm as llm_*

use rule prepare_tokenizer from llm as llm_prepare_tokenizer with:
    resources: runtime=7

rule download:
    input: llm.manifest_of("tokenizer")
    output: "beside.txt"
    params: folder=subpath(input[0], parent=True)
    shell: "ls {params.folder} > {output}"

onstart:
    print("The host starts.")

onerror:
    print("The host fails.")
"""
SECOND = """
module other:
    snakefile: str(fugaku_llm.bundle.SNAKEFILE)
    config: config["llm"] | {"name": "other"}

use rule * from other as other_*
"""


def host(project, snakefile=HOST, **changes):
    config = CONFIG | {"sources": CONFIG["sources"][:1], "stages": []} | changes
    (project.folder / "host.yaml").write_text(yaml.safe_dump({"llm": config}))
    (project.folder / "Snakefile").write_text(snakefile)
    return lambda *words, **status: project.python("snakemake", *words, **status)


@pytest.fixture
def project(tmp_path):
    return Project.create(tmp_path)


def test_a_module_is_recorded_and_only_the_hosts_own_changes_rerun(project):
    snakemake = host(project)
    assert "The host starts." in snakemake("all", "--cores", "1")
    assert "tokenizer.model" in (project.folder / "beside.txt").read_text()
    assert (project.results / "tokenizer/tokenizer.model").is_file()
    record = json.loads((project.folder / "store/runs/small.json").read_text())
    assert (project.folder / record["plan"]).is_file()

    snakemake = host(project, HOST.replace('"ls ', '"ls -l '), train={"steps": 5})
    assert jobs_in(snakemake("-n")) == {"all": 1, "download": 1}


@pytest.mark.full
def test_a_failed_jobs_message_is_repeated_beside_the_hosts_handler(project):
    (project.folder / "source.py").write_text(
        "from fugaku_llm.errors import UserError\n"
        "def rows():\n"
        "    raise UserError('The archive is closed.')\n"
    )
    snakemake = host(project, sources=[{"name": "own", "use": "source.py:rows"}])
    output = snakemake("all", "--cores", "1", status=1)
    last_words = output.rpartition("Exiting because a job execution failed")[2]
    assert "The archive is closed." in last_words and "The host fails." in output


@pytest.mark.full
def test_a_cluster_profile_places_renamed_rules_and_leaves_the_hosts_alone(project):
    snakemake = host(project, site={"group": "hp250000", "volumes": ["/vol0004"]})
    profile = str(ROOT / "profiles/fugaku")
    output = snakemake("all", "llm_train", "--workflow-profile", profile, "--pjm-print")
    scripts = {piece.split(")")[0].split("(")[1]: piece for piece in output.split("==> ")[1:]}
    assert "FUGAKU_LLM_LAUNCHER" in scripts["llm_pretrain"]
    assert "#PJM -g hp250000" in scripts["llm_pretrain"]
    assert "elapse=12:00:00" in scripts["llm_hold_out"]
    assert "elapse=0:07:00" in scripts["llm_prepare_tokenizer"]
    assert "download" in scripts and "llm_mix_sources" not in scripts


@pytest.mark.full
@pytest.mark.parametrize(
    ("snakefile", "message"),
    [
        (HOST.replace("module llm:", 'module llm:\n    prefix: "llm"'), "`prefix`"),
        (HOST + SECOND, "different configs"),
        (HOST.replace('of("tokenizer")', 'of("instruct/model")'), "makes no 'instruct/model'"),
    ],
    ids=["prefix", "two-configs", "unknown-result"],
)
def test_what_cannot_work_is_refused_in_one_line(project, snakefile, message):
    output = host(project, snakefile)("-n", status=1)
    assert message in output and len(output.strip().splitlines()) == 1, output
