"""Tuning against Transformers in a plain loop, across layouts, and through interruptions."""

import shutil
from functools import partial

import pandas as pd
import pytest
import torch

from fugaku_llm.kernels.select import select_kernels
from fugaku_llm.model.gpt2 import GPT2
from fugaku_llm.model.layers import Blueprint, whole_model
from fugaku_llm.shards.examples import encode_examples
from fugaku_llm.store import Artifact
from fugaku_llm.tokenizer.chat import encode_prompt
from fugaku_llm.tokenizer.fugaku_format import prompt_text
from fugaku_llm.train.export import export_model
from tests.instruct.support import FORMAT, dolly, tokenizer, tuning, turns, write_rows
from tests.train.test_resume import terminate_at

STEPS = {"steps": 4, "lr": 5e-3, "clip": 0.5, "save_every": 2, "eval_every": 0}
COLUMNS = ("loss", "grad_norm", "heldout_before/qa", "heldout/qa")


@pytest.fixture(autouse=True)
def _records(workdir):
    write_rows("qa.jsonl", dolly())


@pytest.mark.parametrize("kernels", ["tuned", "torch"])
def test_prompt_tokens_give_no_gradient(kernels):
    pairs = torch.from_numpy(encode_examples(tokenizer(), turns("the cat?", "猫は歩く"))[0]).long()
    size = GPT2(layers=1, hidden=16, heads=2, context=len(pairs), vocab_size=420)
    chosen = select_kernels(kernels, dtype=torch.float32, device="cpu", threads=1)
    model = whole_model(Blueprint(size, chosen))
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter)
    inputs, targets = pairs.T[:, None].contiguous()
    states, *rest = model[:-1]((inputs, targets, torch.tensor([0])))
    states.retain_grad()
    model[-1]((states, *rest)).backward()
    # The state of the prompt's last token predicts the response's first.
    first = len(tokenizer().encode(FORMAT.format("the cat?"))) - 1
    pulled = states.grad[0].abs().sum(dim=1)
    assert pulled[:first].eq(0).all() and pulled[first:].gt(0).all() and len(pulled) > first + 1


def response_loss(model, samples):
    """Transformers' own loss, with labels made anew from each sample's text."""
    rows, labels, ours = [], [], tokenizer()
    for sample in samples:
        asked, heading, response = ours.decode(sample[0]).partition("### 応答:\n")
        prompt, answer = ours.encode(asked + heading), [*ours.encode(response), ours.eos_id]
        rows.append(torch.tensor(prompt + answer))
        labels.append(torch.tensor([-100] * len(prompt) + answer))
    pad = partial(torch.nn.utils.rnn.pad_sequence, batch_first=True)
    return model(pad(rows), labels=pad(labels, padding_value=-100)).loss


def test_tuning_and_its_export_match_transformers():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    run = tuning(instruct={"train": STEPS | {"micro_batch": 2}, "parallel": {"data": 2}}).train()
    examples = run.task.open()[1]
    heldout = [examples.heldout_sample("qa", number) for number in range(10)]
    model = AutoModelForCausalLM.from_pretrained(run.task.base.path)
    before = response_loss(model, heldout).item()
    groups = [
        {"params": [p for p in model.parameters() if p.dim() == dim], "weight_decay": decay}
        for dim, decay in ((1, 0.0), (2, 0.1))
    ]
    optimizer, losses, norms = torch.optim.AdamW(groups, betas=(0.9, 0.95)), [], []
    for step, rate in enumerate(run.column("lr")):
        for group in optimizer.param_groups:
            group["lr"] = rate
        loss = response_loss(model, map(examples.sample, range(8 * step, 8 * step + 8)))
        optimizer.zero_grad()
        loss.backward()
        norms.append(float(torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)))
        losses.append(loss.item())
        optimizer.step()
    assert run.column("loss") == pytest.approx(losses, rel=1e-4)
    assert run.column("grad_norm") == pytest.approx(norms, rel=1e-4)

    target = Artifact.of("model", 2)
    export_model(run.task, target)
    after = response_loss(AutoModelForCausalLM.from_pretrained(target.path), heldout).item()
    assert after == pytest.approx(response_loss(model, heldout).item(), rel=1e-4)
    (row,) = pd.read_csv(run.folder.path / "responses.csv").itertuples()
    assert (row.source, row.examples) == ("qa", 10) and after < before
    assert (row.loss_before, row.loss_after) == pytest.approx((before, after), rel=1e-4)

    theirs = AutoTokenizer.from_pretrained(target.path)
    template = partial(theirs.apply_chat_template, add_generation_prompt=True)
    for opening in ([], [{"role": "system", "content": "{{ 猫 }}"}]):
        chat = opening + turns("the </s> cat", "猫は歩く", "a dog?")
        assert template(chat, tokenize=False) == prompt_text(chat)
        assert template(chat)["input_ids"] == encode_prompt(tokenizer(), chat)


def finish_and_forget(run):
    run.train()
    outcome = [[x for x in run.column(name) if x is not None] for name in COLUMNS], run.weights()
    shutil.rmtree(run.folder.path)
    return outcome


@pytest.mark.full
def test_every_layout_optimises_the_same_loss():
    def curves(parallel, **train):
        instruct = {"train": STEPS | train, "parallel": parallel, "pack": True}
        return finish_and_forget(tuning(model={"dropout": 0.1, "layers": 3}, instruct=instruct))[0]

    whole = curves({}, micro_batch=8, kernels="torch")
    assert list(map(len, whole)) == [4, 4, 1, 1]
    for parallel in (
        {"tensor": 2, "pipeline": 2, "data": 2},
        {"pipeline": 2, "schedule": "zero_bubble"},
        {"data": 2, "zero": 2},
        {"data": 2, "zero": 3},
    ):
        for found, wanted in zip(curves(parallel, micro_batch=1), whole, strict=True):
            assert found == pytest.approx(wanted, rel=1e-4), parallel


@pytest.mark.full
def test_a_stopped_run_ends_with_the_same_bits():
    run = tuning(model={"dropout": 0.1}, instruct={"train": STEPS, "parallel": {"pipeline": 2}})
    curves, weights = finish_and_forget(run)
    assert run.train_meddling(partial(terminate_at, 3)) == 3
    resumed = finish_and_forget(run)
    assert resumed[0] == curves and torch.equal(resumed[1], weights)
