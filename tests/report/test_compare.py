import json
import math
import shutil
from contextlib import chdir
from pathlib import Path

import pytest
import sentencepiece

from fugaku_llm.cli import main
from fugaku_llm.report.compare.run import _history
from fugaku_llm.train.starting_point import StartingPoint
from tests.corpus.harness import english, source, texts
from tests.report.stored_runs import add_weights, stored_run, tokenizer_file

DOCUMENTS = [english(number, 3).strip() for number in range(60)]
SHOUT = """
from dataclasses import replace

def shout(documents):
    return (replace(one, text=one.text.upper()) for one in documents)
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """`plain` and `loud` differ in cleaning and tokenizer, and hold out different documents."""
    folder = tmp_path_factory.mktemp("project")
    with chdir(folder):
        Path("mine.py").write_text(SHOUT)
        sources = [source("en", DOCUMENTS)]
        loud = {"stages": ["mine.py:shout"], "tokenizer": {"path": tokenizer_file(340)}}
        plans = {
            "plain": add_weights(stored_run("plain", sources), seed=1),
            "loud": add_weights(stored_run("loud", sources, **loud), seed=2),
        }
    return folder, plans


@pytest.fixture
def plans(project, workdir):
    shutil.copytree(project[0], workdir, symlinks=True, dirs_exist_ok=True)
    return project[1]


@pytest.fixture
def compare(capsys):
    def run(*words):
        capsys.readouterr()
        main(["compare", *words, "--json", "--threads", "1"])
        return json.loads(capsys.readouterr().out)

    return run


def bits_by_transformers(plan, documents):
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(plan.export.path)
    pieces = sentencepiece.SentencePieceProcessor(str(plan.export.path / "tokenizer.model"))
    nats = 0.0
    for text in documents:
        ids = torch.tensor([pieces.eos_id(), *pieces.encode(text)])
        for inputs, targets in zip(ids[:-1].split(64), ids[1:].split(64), strict=True):
            chances = model(inputs[None]).logits[0].log_softmax(-1)
            nats -= chances.gather(1, targets[:, None]).sum().item()
    return nats / math.log(2) / len("".join(documents).encode())


def test_both_are_scored_on_just_the_documents_that_neither_saw(plans, compare):
    held = {name: texts(plan.corpus, "en", "valid") for name, plan in plans.items()}
    unseen = [text for text in held["plain"] if text.upper() in held["loud"]]
    assert 0 < len(unseen) < len(held["plain"])
    common = [*unseen, *(text.upper() for text in unseen)]
    result = compare("plain", "loud")
    whole, of_plain, of_loud = result["bits_per_byte"]
    assert (whole["documents"], whole["bytes"]) == (len(unseen), len("".join(common)))
    assert (whole["bits_per_byte_of_first"], whole["bits_per_byte"]) == pytest.approx(
        [bits_by_transformers(plan, common) for plan in plans.values()], rel=1e-5
    )
    assert (of_plain["held_out_by"], of_loud["held_out_by"]) == ("plain only", "loud only")
    assert of_loud["bits_per_byte"] == pytest.approx(
        bits_by_transformers(plans["loud"], common[len(unseen) :]), rel=1e-5
    )
    assert "heldout_by: original" in result["notes"][-1]
    assert result["differences"]["stages"] == {
        "plain": "[normalize, dedup]",
        "loud": "[mine.py:shout]",
    }


def test_your_own_text_is_checked_too_and_the_result_is_kept(plans, compare, monkeypatch):
    fresh = [english(number, 3).strip() for number in range(100, 108)]
    source("mine", [*fresh, texts(plans["plain"].corpus, "en", "train")[0] + "\r\n"])
    result = compare("plain", "loud", "--text", "mine.jsonl")
    [row] = result["bits_per_byte"]
    assert row["documents"] == 8 and list(result["left_out_bytes"]) == ["trained on, or nearly"]
    assert row["bits_per_byte"] == pytest.approx(bits_by_transformers(plans["loud"], fresh))
    monkeypatch.setattr("fugaku_llm.evaluate.pretrained.load_model", None)
    assert compare("plain", "loud", "--text", "mine.jsonl") == result


def test_without_common_text_there_is_no_figure(plans, capsys):
    stored_run("all", [source("en", DOCUMENTS)], corpus={"heldout_share": 0})
    with pytest.raises(SystemExit) as failure:
        main(["compare", "plain", "all"])
    output = capsys.readouterr().out
    assert failure.value.code == 1 and "corpus.heldout_share" in output
    assert "Bits per byte cannot be compared" in output and "stderr" not in output


def test_text_that_came_as_shards_or_through_starting_weights_counts(plans, compare):
    shards = {"name": "en", "type": "shards", "path": "results/plain/shards/en"}
    add_weights(stored_run("shards", [shards]), seed=3)
    assert compare("shards", "loud")["left_out_bytes"] == compare("plain", "loud")["left_out_bytes"]

    def started_from(kind, location):
        start = StartingPoint(kind=kind, location=location, artifact=plans["loud"].export)
        train = plans["plain"].train.model_copy(update={"start": start})
        known, unknown = _history(plans["plain"].model_copy(update={"train": train}))
        return len({text.digest for text in known}), unknown

    assert started_from("run", str(plans["loud"].train.folder.path)) == (2, None)
    assert started_from("hub", "some/model") == (1, "some/model")


def test_text_that_a_tokenizer_cannot_spell_is_left_out(plans, compare):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(DOCUMENTS), model_prefix="lossy", vocab_size=60, minloglevel=2
    )
    add_weights(
        stored_run("lossy", [source("en", DOCUMENTS)], tokenizer={"path": "lossy.model"}), 3
    )
    unknown = english(101, 3) + "猫"
    source("mine", [english(100, 3), unknown])
    result = compare("plain", "lossy", "--text", "mine.jsonl")
    assert result["left_out_bytes"] == {"changed by a tokenizer": len(unknown.encode())}


def test_runs_open_from_old_records_other_projects_and_training_folders(plans, project, compare):
    expected = compare("plain", "loud")["bits_per_byte"]
    for file in Path("store/runs").glob("*.json"):
        record = json.loads(file.read_text())
        del record["plan"]
        file.write_text(json.dumps(record))
    Path("store/plans/damaged.json").write_text("{")
    assert compare("plain", "results/loud/")["bits_per_byte"] == expected
    assert compare("plain", str(project[0] / "results/loud"))["bits_per_byte"] == expected
    by_folder = compare("plain", str(plans["loud"].train.folder.path))
    assert by_folder["bits_per_byte"][0]["difference"] == expected[0]["difference"]


def test_an_edited_file_is_a_difference_and_a_new_source_is_one_row(plans, compare):
    stored_run("more", [source("en", DOCUMENTS[1:]), source("new", DOCUMENTS[:1], language="en")])
    result = compare("plain", "more", "--no-scoring")
    assert list(result["differences"]) == ["sources", "sources.en (input)"]
    assert result["bits_per_byte"] is None


@pytest.mark.parametrize(
    ("words", "lost", "message"),
    [
        ("plain lod", "", "no run named 'lod'. Did you mean 'loud'"),
        ("plain results/plain", "", "named twice"),
        ("plain loud --text nothing.txt", "", "nothing.txt matches no file"),
        ("plain loud --html mine.py", "", "cannot write a page to mine.py"),
        ("plain loud", "model-*/manifest.json", "no exported model yet"),
        ("plain loud", "corpus-*/train-*.parquet", "has lost .*parquet. Run its config again"),
        ("plain loud", "plans/*.json", "has lost the plan"),
    ],
)
def test_mistakes_are_named(plans, words, lost, message):
    for file in Path("store").glob(lost) if lost else []:
        file.unlink()
    with pytest.raises(SystemExit, match=message):
        main(["compare", *words.split()])
