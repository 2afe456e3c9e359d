"""Tuning, cards, GGUF and chat, through the real commands."""

import io
import sys

import pandas as pd
import pytest
import yaml

from fugaku_llm.cli import main
from fugaku_llm.evaluate import pretrained
from fugaku_llm.tokenizer.fugaku_format import CHAT_TEMPLATE
from fugaku_llm.tokenizer.roles import TEMPLATE_FILE
from tests.instruct.support import dolly, export_random, tokenizer, turns, write_rows
from tests.workflow.project import Project


def test_a_chat_remembers_its_turns(workdir, monkeypatch, capsys):
    asked = []

    def answer(model, tokenizer, messages, sampling):
        asked.append(list(messages))
        yield from ("re: ", messages[-1]["content"])

    monkeypatch.setattr(pretrained, "answer", answer)
    export_random(workdir / "results/a/model", tokenizer())
    with pytest.raises(SystemExit, match="'a' has no tuned model"):
        main(["generate", "--chat", "--model", "a"])
    export_random(tuned := workdir / "results/a/instruct/model", tokenizer())
    (tuned / TEMPLATE_FILE).write_text(CHAT_TEMPLATE, encoding="utf-8")
    monkeypatch.setattr(sys, "stdin", io.StringIO("猫\r\n\n犬\n/new\n山"))
    main(["generate", "--chat", "--system", "s"])
    assert capsys.readouterr().out == "re: 猫\nre: 犬\nre: 山\n"
    wanted = [turns("猫"), turns("猫", "re: 猫", "犬"), turns("山")]
    assert asked == [[{"role": "system", "content": "s"}, *chat] for chat in wanted]
    main(["generate", "猫は", "--max-tokens", "1"])
    assert capsys.readouterr().out.startswith("猫は") and len(asked) == 3


@pytest.mark.full
def test_from_text_to_a_chat(workdir):
    project = Project.create(workdir)
    write_rows("qa.jsonl", dolly())
    sources = [{"name": "qa", "path": "qa.jsonl", "licence": "a | <b>b</b>\n# c"}]
    config = {
        "model": {"context": 192},
        "train": {"steps": 10},
        "parallel": {"data": 1},
        "instruct": {"sources": sources, "train": {"lr": 5e-3}},
    }
    project.configure(**config)
    assert "score_model" not in project.jobs_run("gguf")
    (row,) = pd.read_csv(project.results / "instruct/responses.csv").itertuples()
    assert row.loss_after < row.loss_before
    cards = [project.results / folder / "README.md" for folder in ("model", "instruct/model")]
    base, tuned = (card.read_text() for card in cards)
    assert "Not evaluated yet" in base and "Instruction tuning" not in base
    assert r"| a \| \<b\>b\</b\> \# c |" in tuned and f"| {row.loss_after:.4g} |" in tuned
    assert "qa.jsonl" not in tuned and (project.results / "instruct/model.gguf").exists()

    project.configure(**config, export={"licence": "apache-2.0"})
    assert not {"tune_model", "pretrain"} & set(project.jobs_run("evaluate"))
    base, scores = cards[0].read_text(), pd.read_csv(project.results / "evaluation/scores.csv")
    assert all(f"| {value:.4g} |" in base for value in scores.value) and len(scores)
    assert yaml.safe_load(base.split("---")[1])["license"] == "apache-2.0"

    from transformers import pipeline

    theirs = pipeline("text-generation", str(cards[1].parent))
    reply = theirs(turns("cat?"), max_new_tokens=8, do_sample=False)[0]["generated_text"][-1]
    ours = project.cli("generate", "--chat", "cat?", "--temperature", "0", "--max-tokens", "8")
    assert ours == reply["content"] + "\n"
