"""Where the profiles put the workflow's rules."""

import re
import subprocess
from pathlib import Path

import pytest
import yaml

from fugaku_llm.bundle import ROOT, SNAKEFILE
from fugaku_llm.cluster.allocation import allocate
from fugaku_llm.cluster.dispatcher import Dispatcher
from fugaku_llm.cluster.places import load_places
from fugaku_llm.cluster.task import Task
from fugaku_llm.config.load import load_settings
from fugaku_llm.dag.driver import Driver
from fugaku_llm.dag.placement import Placement
from fugaku_llm.dag.plan import Plan
from fugaku_llm.dag.pruning import queued_plans
from fugaku_llm.errors import UserError
from fugaku_llm.processes import DRIVER_VARIABLE
from fugaku_llm.train.launch.command import launcher_words
from tests.cluster.site import wait_for
from tests.workflow.project import Project

PRESET = ROOT / "config/presets/fugaku-13b.yaml"


def rules():
    """From the text, as many rules exist only under some configs."""
    files = [SNAKEFILE, *(ROOT / "workflow/rules").glob("*.smk")]
    text = "\n".join(file.read_text() for file in files)
    pieces = re.split(r"^ *(?:rule|checkpoint) ?(\w*):$", text, flags=re.MULTILINE)
    return dict(zip(pieces[1::2], pieces[2::2], strict=True))


@pytest.mark.parametrize("profile", ["fugaku", "slurm"])
def test_every_rule_has_a_place(profile):
    places = load_places(profile)
    working = {name: body for name, body in rules().items() if re.search(r"\n +output:", body)}
    assert set(working) == set(places), f"Edit profiles/{profile}/places.yaml."
    for name, body in rules().items():
        queued = name in places and places[name].place != "login"
        assert queued != ("localrule: True" in body), name
        # A queued rule's interpreter and launcher are looked up by its script's name.
        assert not queued or f'job("{name}.py"' in body, name


@pytest.mark.parametrize("profile", ["fugaku", "slurm"])
def test_a_profile_repeats_the_default_one(profile):
    default, own = (
        yaml.safe_load((ROOT / "profiles" / name / "config.yaml").read_text())
        for name in ("default", profile)
    )
    del default["cores"], default["__definitions__"]
    assert default.items() <= own.items()


def placement(*files, profile="fugaku", **overrides):
    return Placement(profile, Plan.of(load_settings(files, overrides)))


def test_the_13b_model_is_scored_on_the_prepost_nodes_and_refused_if_undivided(workdir):
    scoring, threads = placement(PRESET).resources("score_model", 48, str)
    assert (scoring["pjm_queue"], threads) == ("mem2", 48) and scoring["mem_mb"] > 52_670
    undivided = {"tensor": 1, "pipeline": 4, "shape": None}
    with pytest.raises(UserError, match=r"pretrain does not fit: a node of Fugaku has 23\.2 GiB"):
        placement(PRESET, parallel=undivided).resources("pretrain", 1, str)


def test_a_launcher_of_the_users_own_is_left_alone(workdir):
    for profile in ("fugaku", "slurm"):
        assert "LAUNCHER" in placement(profile=profile).prelude("pretrain")
        own = placement(profile=profile, parallel={"launcher": "mpirun -np {ranks}"})
        assert "LAUNCHER" not in own.prelude("pretrain")


@pytest.mark.full
def test_a_torus_job_launches_its_ranks_by_a_rank_map(pjm, workdir):
    layout = {"tensor": 2, "pipeline": 3, "data": 2}
    placed = placement(parallel=layout, train={"threads": 48}, site=pjm.settings)
    settings = load_settings(overrides={"parallel": layout, "site": pjm.settings})
    command = placed.prelude("pretrain") + 'echo "$FUGAKU_LLM_LAUNCHER" > store/plans/0.json'
    Path("store/plans").mkdir(parents=True)
    command += "\n$FUGAKU_LLM_LAUNCHER printenv PMIX_RANK"
    dispatcher = Dispatcher(placed.machine, settings.site)
    dispatcher.add([Task("a", "pretrain", command, allocate(placed.machine, 12))])
    wait_for(lambda: dispatcher.step() or pjm.jobs())
    assert queued_plans() == {Path("store/plans/0.json")}
    assert wait_for(dispatcher.step)[0].problem is None
    launcher = settings.parallel.model_copy(
        update={"launcher": Path("store/plans/0.json").read_text()}
    )
    words = launcher_words(launcher, 48)
    assert len(set(Path(words[words.index("--vcoordfile") + 1]).read_text().split())) == 12
    outputs = Path("store/logs/ranks/9000/0").glob("log.3.*")
    assert sorted(int(file.read_text()) for file in outputs) == list(range(12))


@pytest.mark.full
def test_every_script_of_the_13b_run_is_printed_and_none_is_submitted(pjm, tmp_path):
    site = {"site": pjm.settings | {"queue": "ppu2023", "hours": 165}}
    (tmp_path / "site.yaml").write_text(yaml.safe_dump(site))
    words = ["run", str(PRESET), "site.yaml", "--workflow-profile", "fugaku", "--pjm-print"]
    output = Project(tmp_path).cli(*words, "--set-resources", "split_part:mem_mb=2400")
    assert not (pjm.state / "calls").exists()
    pieces = re.split(r"^==> \S+ \((.*)\) <==\n", output, flags=re.MULTILINE)
    scripts = dict(zip(pieces[1::2], pieces[2::2], strict=True))
    assert {"48 × clean_part", "48 × shard_part", "10 × split_part"} <= set(scripts)
    assert "#SBATCH --partition=mem2" in scripts["score_model"]
    for line in ("node=48x6x48:torus:strict-io", "elapse=165:00:00", "freq=2200", "eco_state=0"):
        assert f"#PJM -L {line}\n" in scripts["pretrain"]
    (pjm.state / "paused").touch()
    for script in scripts.values():
        (tmp_path / "job.sh").write_text(script)
        submit = "pjsub" if "#PJM" in script else "sbatch"
        subprocess.run(["bash", "-n", "job.sh"], cwd=tmp_path, check=True)
        subprocess.run([submit, "job.sh"], cwd=tmp_path, check=True)
        pjm.send(pjm.jobs()[-1], "delete")
        wait_for(lambda: not pjm.living(), 30)
    assert [48, 6, 48] in [job.get("shape") for job in pjm.jobs()]


def test_a_folder_that_the_slurm_plugin_would_garble_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv(DRIVER_VARIABLE, "")
    (tmp_path / "$run").mkdir()
    monkeypatch.chdir(tmp_path / "$run")
    with pytest.raises(SystemExit, match=r"cannot pass on the '\$' in .*/\$run"):
        Driver({}, [], main=True, dry_run=True, profile="slurm")
