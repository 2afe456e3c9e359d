"""Scoring on our kernels, against one pass of Transformers for each window."""

import json

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoConfig, AutoModelForCausalLM

from fugaku_llm.evaluate import tuned_model
from fugaku_llm.evaluate.tuned_model import TunedModel, load_scorer
from fugaku_llm.evaluate.windows import Window
from fugaku_llm.kernels import trial
from fugaku_llm.kernels.native import supported_instruction_sets
from fugaku_llm.kernels.prefix_tree import PrefixTree
from tests.evaluate.jobs import plan_with, save_lines

LLAMA = {"intermediate_size": 40, "num_key_value_heads": 2, "head_dim": 8}
FAMILIES = {"gpt2": {}, "qwen3": LLAMA, "mistral": LLAMA | {"sliding_window": 9}, "phi": {}}
# Few words, so that windows share beginnings of every length.
ENDINGS = st.lists(st.integers(0, 2), min_size=1, max_size=5)
WINDOWS = st.lists(
    st.builds(
        lambda length, middle, end: Window(
            (*(n * n % 300 for n in range(length)), *middle, *end), len(end)
        ),
        st.sampled_from([0, 1, 63, 64, 130, 280]),
        ENDINGS,
        ENDINGS,
    ),
    min_size=1,
    max_size=8,
)


def saved(folder, family):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_attention_heads": 4, "num_hidden_layers": 2}
    sizes |= {"vocab_size": 300, "max_position_embeddings": 300, "initializer_range": 0.3}
    config = AutoConfig.for_model(family, **sizes, **FAMILIES[family])
    model = AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    model.save_pretrained(folder)
    return model


@pytest.fixture(scope="module", params=["gpt2", "qwen3", "mistral"])
def models(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    return saved(folder, request.param), TunedModel(folder, 2)


def scored(model, windows):
    return {window: chances for part in model.score(windows) for window, chances in part.items()}


@settings(max_examples=20)
@given(WINDOWS, st.sampled_from([1, 100, 1024]))
def test_every_token_gets_transformers_probability_in_any_batch(models, windows, batch):
    theirs, ours = models
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tuned_model, "_BATCH_TOKENS", batch)
        patch.setattr(tuned_model, "_HEAD_TOKENS", 3)
        found = scored(ours, windows)
    for window in windows:
        logs = theirs(torch.tensor([window.ids[:-1]])).logits[0, -window.scored :].log_softmax(-1)
        expected = logs[range(window.scored), window.ids[-window.scored :]]
        torch.testing.assert_close(found[window].logs, expected, rtol=0, atol=1e-4)
        # A resumed job batches what is left differently.
        assert torch.equal(found[window].logs, scored(ours, [window])[window].logs)


def test_only_the_likeliest_continuation_is_greedy(models):
    theirs, ours = models
    best = int(theirs(torch.tensor([[7, 8]])).logits[0, -1].argmax())
    windows = [Window((7, 8, token), 1) for token in range(300)]
    assert [w.ids[-1] for w, chances in scored(ours, windows).items() if chances.greedy] == [best]


@given(st.lists(ENDINGS.map(tuple), min_size=1))
def test_the_tree_holds_each_beginning_once(sequences):
    tree = PrefixTree(sequences)
    assert len(tree.tokens) == len({ids[: n + 1] for ids in sequences for n in range(len(ids))})
    assert all(tuple(tree.tokens[tree.paths[ids]].tolist()) == ids for ids in sequences)


def test_what_we_would_compute_otherwise_is_left_to_transformers(tmp_path):
    saved(tmp_path / "phi", "phi")
    assert not isinstance(load_scorer(tmp_path / "phi", 1), TunedModel)
    saved(tmp_path, "gpt2")
    assert isinstance(load_scorer(tmp_path, 1), TunedModel)
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"activation_function": "gelu"}))
    assert not isinstance(load_scorer(tmp_path, 1), TunedModel)


@pytest.mark.parametrize("name", supported_instruction_sets(narrow=True))
def test_16_bit_products_come_close(tmp_path, monkeypatch, name):
    monkeypatch.setattr(trial, "relative_times", lambda threads: {name: 0.5})
    saved(tmp_path, "qwen3")
    windows = [Window((*range(280), end, 5), 200) for end in range(2)]
    wide, narrow = (scored(TunedModel(tmp_path, 1, kind), windows) for kind in ("fp32", "auto"))
    assert all(0 < (wide[w].logs - narrow[w].logs).abs().mean() < 0.05 for w in windows)


@pytest.mark.usefixtures("workdir")
def test_the_precision_names_benchmarks_and_not_heldout_scores():
    pytest.importorskip("lm_eval")
    pair = {"sentence_good": "a cat", "sentence_bad": "cat a"}
    tasks = [{"name": "blimp", "path": save_lines("pairs.jsonl", [pair])}]
    wide, narrow = plan_with(tasks=tasks), plan_with(tasks=tasks, precision="auto")
    assert wide.evaluation == narrow.evaluation
    assert wide.scores.results.keys() != narrow.scores.results.keys()
