import json
import subprocess
import sys

import pytest
import yaml

from fugaku_llm.bundle import ROOT
from fugaku_llm.cli import main

PRESET = str(ROOT / "config" / "presets" / "fugaku-13b.yaml")


@pytest.fixture
def plan(workdir, capsys):
    def run(*words, **config):
        (workdir / "my.yaml").write_text(yaml.safe_dump({"name": "mine"} | config))
        main(["plan", *words, "my.yaml", "--json"])
        return json.loads(capsys.readouterr().out)

    return run


def test_the_13b_preset_is_planned_without_torch_or_files(workdir):
    code = (
        "import sys; from fugaku_llm.cli import main; main(sys.argv[1:]); "
        "main(['plan']); assert 'torch' not in sys.modules"
    )
    text = subprocess.check_output([sys.executable, "-c", code, "plan", PRESET], text=True)
    assert "13,167,577,728 parameters" in text
    assert "13,824 nodes in huge, node=48x6x48" in text
    assert "default on this machine" in text
    assert not list(workdir.iterdir())


def test_in_a_project_its_own_config_comes_first(plan, workdir, capsys):
    main(["init"])
    capsys.readouterr()
    config = workdir / "config/config.yaml"
    config.write_text(config.read_text().replace("steps: 300", "steps: 77"))
    assert plan("--machine", "fugaku")["steps"] == 77


def test_the_parts_add_up(plan):
    figures = plan(PRESET)
    assert (figures["parameters"], figures["ranks"]) == (13_167_577_728, 13_824)
    assert figures["fits"]
    assert sum(figures["memory_bytes"].values()) == figures["memory_per_rank_bytes"]
    assert sum(figures["step"].values()) == pytest.approx(figures["step_seconds"])
    assert figures["step"]["idle"] / figures["step_seconds"] == pytest.approx(0.5, abs=0.05)
    assert figures["node_hours"] == pytest.approx(13_824 * 24 * figures["days"])


def test_the_recommended_lines_are_a_config_with_the_promised_gain(plan, capsys):
    before = plan(PRESET, "--nodes", "13824")
    main(["plan", PRESET, "--nodes", "13824"])
    tables = capsys.readouterr().out.split("\n\n")[-2:]
    for table, key in zip(tables, ("layouts", "smaller_layouts"), strict=True):
        after = plan(PRESET, **yaml.safe_load("\n".join(table.splitlines()[-2:])))
        gain, best = before["step_seconds"] / after["step_seconds"], before[key][0]
        assert gain == pytest.approx(best["speedup"]) and f"first is {gain:.2f} times" in table
        assert gain > 1.2
        assert after["fits"] and (after["nodes"] == 13_824) == (key == "layouts")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"parallel": {"tensor": 1, "shape": None}}, "has 23.2 GiB"),
        ({"train": {"threads": 12}}, "has 23.2 GiB"),
        ({"site": {"queue": "small"}}, "small takes 1 to 384"),
    ],
)
def test_a_job_that_cannot_run_is_named(plan, change, words):
    figures = plan(PRESET, **change)
    assert not figures["fits"]
    assert words in figures["problems"][0]


def test_too_few_nodes_have_no_layout(plan):
    assert plan(PRESET, "--nodes", "2")["layouts"] == []


def test_the_size_comes_from_the_weights_that_a_run_starts_from(plan, workdir):
    sizes = {"n_layer": 12, "n_embd": 768, "n_head": 12, "n_positions": 1024, "vocab_size": 50257}
    (workdir / "gpt2").mkdir()
    (workdir / "gpt2" / "config.json").write_text(json.dumps({"model_type": "gpt2", **sizes}))
    (workdir / "gpt2" / "model.safetensors").touch()
    # GPT-2's published count, and 47 rows of padding.
    figures = plan("--machine", "fugaku", model={"init_from": "gpt2"})
    assert figures["parameters"] == 124_439_808 + 47 * 768


@pytest.mark.parametrize(("preset", "nodes"), [("llama-1b", 384), ("llama-8b-japanese", 2304)])
def test_the_llama_presets_fit_fugaku(plan, preset, nodes):
    figures = plan(str(ROOT / f"config/presets/{preset}.yaml"))
    assert (figures["nodes"], figures["fits"]) == (nodes, True)


def test_stated_sizes_plan_a_model_that_is_not_yet_downloaded(plan):
    figures = plan(str(ROOT / "config/presets/llama-8b-japanese.yaml"))
    # Llama 3.1 8B's published count, and the new and padding rows of its two tables.
    assert figures["parameters"] == 8_030_261_248 + 2 * (16_000 + 128) * 4096


@pytest.mark.parametrize(
    ("words", "config", "message"),
    [
        (["--bench", "my.yaml"], {}, "my.yaml is not a measurement"),
        (["--bench", "absent.json"], {}, "Cannot read absent.json"),
        (["--machine", "fugako"], {}, "Did you mean 'fugaku'"),
        (["--machine", "local", "--nodes", "4"], {}, "--nodes"),
        ([], {"model": {"init_from": "owner/name"}}, "model.init_from"),
        ([], {"tokenizer": {"path": "absent.model"}}, "tokenizer.path"),
    ],
)
def test_bad_input_is_named(plan, words, config, message):
    with pytest.raises(SystemExit, match=message):
        plan(*words, site={"machine": "fugaku"}, **config)
