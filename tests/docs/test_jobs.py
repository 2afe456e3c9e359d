"""The manual's eight jobs as they are written, each time in a new environment.

The text is made up. The models come from the Hub.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pandas as pd
import pytest
import yaml

from fugaku_llm.bundle import ROOT
from tests.cluster.site import pack_environment
from tests.docs.pages import JOBS
from tests.shards.tiny import prose

pytestmark = pytest.mark.full

EXTRAS = "[tasks,gguf,slurm,mpi]"
BLOCKS = [
    re.findall(r"(?s)```(\w+)\n(.*?)```", section) for section in JOBS.read_text().split("\n## ")
]


def install(folder, origin):
    """Returns its folder of programs."""
    venv.create(folder, symlinks=True, with_pip=True)
    pip = [folder / "bin/python", "-m", "pip", "--quiet"]
    cpu_build = [
        "--no-deps",
        "--retries",
        "0",
        "--index-url",
        "https://download.pytorch.org/whl/cpu",
    ]
    add = [*pip, "install", "--constraint", ROOT / "constraints.txt"]
    subprocess.run([*add, *cpu_build, "torch"], capture_output=True)  # Or else pip's own index.
    wanted = f"fugaku-llm{EXTRAS} @ git+file://localhost{ROOT}"
    if origin == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", folder, ROOT], check=True)
        wanted = f"{next(folder.glob('*.whl'))}{EXTRAS}"
    subprocess.run([*add, wanted, "mpich"], check=True)
    return folder / "bin"


def write_inputs(project):
    texts = prose("ja", 240)
    adverts = [f"【広告】今だけ{number}円" * 20 for number in range(60)]
    folders = {"ja": texts[:200] + adverts, "valid": texts[200:], "en": prose("en", 100)}
    for name, documents in folders.items():
        (project / "corpus" / name).mkdir(parents=True)
        for number, text in enumerate(documents):
            (project / f"corpus/{name}/{number}.txt").write_text(text, encoding="cp932")
    chats = (
        {
            "messages": [
                {"role": "user", "content": f"{n}は？"},
                {"role": "assistant", "content": "猫。"},
            ]
        }
        for n in range(20)
    )
    choices = {f"choice{number}": word for number, word in enumerate("猫犬川山海")}
    questions = ({"question": f"{n}は？", "label": n % 5} | choices for n in range(30))
    for name, rows in (("talk.jsonl", chats), ("valid-v1.3.json", questions)):
        (project / name).write_text("".join(json.dumps(row) + "\n" for row in rows))


class User:
    def __init__(self, home, programs):
        self.project, self.programs = home / "project", programs
        self.shell(BLOCKS[0][0][1], home)
        write_inputs(self.project)

    def shell(self, script, folder=None):
        ours = str(Path(sys.executable).parent)
        others = [each for each in os.environ["PATH"].split(os.pathsep) if each != ours]
        llama = (
            [str(Path(server).resolve().parent)] if (server := shutil.which("llama-server")) else []
        )
        variables = os.environ | {"PATH": os.pathsep.join([str(self.programs), *others, *llama])}
        variables.pop("PYTHONPATH", None)
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", script],
            cwd=folder or self.project,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        print(done.stdout)
        assert done.returncode == 0, done.stdout
        return done.stdout

    def do(self, job, command=0):
        """Write that job's files, and run one of its blocks of commands."""
        for language, text in BLOCKS[job]:
            if language != "sh":
                (self.project / text.split()[1]).write_text(text, encoding="utf-8")
        return self.shell([text for language, text in BLOCKS[job] if language == "sh"][command])

    def result(self, path):
        return self.project / "results" / path


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in ("wheel", "git")],
)
def user(request, tmp_path_factory):
    """Who has done the first job."""
    home = tmp_path_factory.mktemp(request.param)
    user = User(home, install(home / "venv", request.param))
    user.first_output = user.do(1)
    yield user
    shutil.rmtree(home / "venv")


def test_training_on_my_own_files(user):
    lines = user.first_output.splitlines()
    assert len(lines) <= 40 and any(line.startswith("吾輩は") for line in lines)
    scores = pd.read_csv(user.result("mine/evaluation/scores.csv"))
    assert (scores["value"] < scores.baseline).all()


def test_teaching_an_open_model_japanese(user):
    before, after = re.search(r"novels: (\S+) at step 0, (\S+) now", user.do(2)).groups()
    assert float(after) < float(before)


def test_tuning_and_chatting_in_llama_cpp(user):
    if not shutil.which("llama-server"):
        pytest.skip("needs conda-forge's llama.cpp")
    output = user.do(3)
    losses = pd.read_csv(user.result("chat/instruct/responses.csv"))
    assert (losses.loss_after < losses.loss_before).all()
    assert "猫" in output.partition("富士山の高さは？")[2]


def test_scoring_another_model(user):
    assert "(openai-community/gpt2)" in user.do(4)
    assert pd.read_csv(user.result("scores/evaluation/all_scores.csv")).examples[0] == 20


def test_judging_a_cleaning_stage(user):
    output = user.do(5)
    difference = re.search(r'drop_adverts"\] +\S+ +(\S+) ± \S+ \((better|worse)\)', output)[1]
    scores = pd.read_csv(user.result("cleaning/sweep.csv")).query("metric == 'bits_per_byte'")
    without, cleaned = scores.groupby("stages", sort=False)["value"].mean()
    assert float(difference.replace("−", "-")) == pytest.approx(cleaned - without, abs=1e-3)
    assert len(scores) == 6 and "scaling law" not in output


def test_training_longer(user):
    assert "Resuming from step 60" in user.do(6)
    assert len(user.result("mine/train/metrics.jsonl").read_text().splitlines()) == 150


def test_choosing_a_model(user):
    keys = yaml.safe_load(user.do(7).partition("give it after your config:")[2])
    (user.project / "best.yaml").write_text(yaml.safe_dump(keys))
    plan = json.loads(user.shell("fugaku-llm plan mine.yaml best.yaml --machine fugaku --json"))
    assert plan["fits"] and plan["node_hours"] == pytest.approx(1e4, rel=0.1)


def train_through_the_queue(user, command, **site):
    """The corpus and the shards stay. `site` is what only a stand-in needs."""
    for stage in ("train", "model", "evaluation", "cards", "report"):
        for folder in user.project.glob(f"store/{stage}-*"):
            shutil.rmtree(folder)
    config = user.project / "config/config.yaml"
    config.write_text(yaml.safe_dump(yaml.safe_load(config.read_text()) | {"site": site}))
    output = user.do(8, command)
    assert "100 steps" in output and user.result("mine/report.html").exists()
    return output


def test_running_on_fugaku(user, pjm):
    pjm.configure(data_area=str(user.project.parent))
    lenders = list(user.programs.parent.glob("lib/*/site-packages"))
    pack_environment(user.project.with_name("env.tar"), lenders)
    train_through_the_queue(user, 0, poll_seconds=0.5, setup=pjm.settings["setup"])
    assert pjm.jobs("pre")


def test_running_under_slurm(user, slurm):
    with (user.project / "profiles/slurm/config.yaml").open("a") as profile:
        profile.write("slurm-status-command: squeue\nslurm-init-seconds-before-status-checks: 2\n")
    assert "slurm_logs/rule_pretrain" in train_through_the_queue(user, 1)
