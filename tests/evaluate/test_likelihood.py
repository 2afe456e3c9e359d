import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fugaku_llm.evaluate.journal import Journal
from fugaku_llm.evaluate.likelihood import score_windows
from fugaku_llm.evaluate.windows import Window, shared_length, windows_of
from tests.evaluate.jobs import tiny_model

IDS = st.lists(st.integers(0, 2), max_size=6)


@given(IDS, st.lists(IDS.filter(bool), min_size=1, max_size=4))
def test_all_choices_are_scored_after_the_same_tokens_and_none_is_empty(prompt, wholes):
    start = shared_length(prompt, wholes)
    assert all(whole[:start] == prompt[:start] and whole[start:] for whole in wholes)
    assert shared_length(prompt, [prompt + whole for whole in wholes]) == len(prompt)


@given(st.integers(1, 30), st.integers(1, 30), st.integers(1, 12))
def test_windows_score_each_token_once_after_all_that_fits(start, count, context):
    windows = windows_of(range(start + count), start, context)
    assert [t for w in windows for t in w.ids[-w.scored :]] == list(range(start, start + count))
    assert all(len(w.ids) == min(context, w.ids[-1]) + 1 > w.scored for w in windows)


def sliding_model():
    from transformers import MistralConfig, MistralForCausalLM

    sizes = {"hidden_size": 16, "intermediate_size": 16, "vocab_size": 300, "sliding_window": 8}
    heads = {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2}
    return MistralForCausalLM(MistralConfig(**sizes, **heads, initializer_range=0.5)).eval()


@pytest.mark.parametrize("build", [tiny_model, sliding_model])
def test_batches_and_shared_prompts_give_what_one_pass_for_each_gives(build):
    model, draw, windows = build(), random.Random(0), []
    for length in (1, 5, 32, 50, 50):
        prompt = draw.choices(range(300), k=length)
        for scored in (3, 1, 9):
            windows.append(Window((*prompt, *draw.choices(range(300), k=scored)), scored))
    found = {w: result for part in score_windows(model, windows) for w, result in part.items()}
    for window in windows:
        ids = torch.tensor([window.ids])
        labels = ids.masked_fill(
            torch.arange(len(window.ids)) < len(window.ids) - window.scored, -100
        )
        loss = model(ids, labels=labels).loss.item()
        assert float(found[window].logs.sum()) == pytest.approx(-loss * window.scored, rel=1e-5)


def test_a_journal_cut_anywhere_keeps_its_whole_lines_and_goes_on(tmp_path):
    path = tmp_path / "journal"
    Journal(path).add({"a": "猫"})
    first = path.stat().st_size
    Journal(path).add({"b": 2})
    content = path.read_bytes()
    for end in range(0, len(content), 5):
        path.write_bytes(content[:end])
        Journal(path).add({"c": 3})
        assert Journal(path).entries == ({"a": "猫"} if end >= first else {}) | {"c": 3}
