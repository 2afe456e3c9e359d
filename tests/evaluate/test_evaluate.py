import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fugaku_llm.errors import UserError
from fugaku_llm.evaluate.decoding import Draft, Sampling, write
from fugaku_llm.evaluate.noise import ratio_with_error
from fugaku_llm.evaluate.pretrained import continue_text
from fugaku_llm.shards.windows import disjoint_starts
from tests.evaluate import jobs
from tests.shards.tiny import prose, tiny_tokenizer


@given(st.integers(2, 500), st.integers(1, 40), st.integers(1, 600))
def test_no_token_is_scored_twice_and_all_are_when_allowed(length, context, most):
    starts = disjoint_starts(length, context, most)
    scored = [t for start in starts for t in range(start + 1, min(start + context + 1, length))]
    assert 0 < len(scored) == len(set(scored)) <= max(most, context)
    if most >= length + context:
        assert scored == list(range(1, length))


def test_equal_windows_give_the_textbook_standard_error():
    totals = np.random.default_rng(0).normal(30, 4, 50)
    value, error = ratio_with_error(totals, np.full(50, 10))
    assert (value, error) == pytest.approx((totals.mean() / 10, totals.std(ddof=1) / 10 / 50**0.5))


def test_greedy_text_is_what_transformers_generates_and_runs_past_the_context():
    from transformers import GPT2Config, GPT2LMHeadModel

    tokenizer = tiny_tokenizer(prose("en") + prose("ja"))
    torch.manual_seed(0)
    config = GPT2Config(
        n_layer=1, n_embd=16, n_head=2, n_positions=24, vocab_size=tokenizer.vocab_size
    )
    config.initializer_range, config.tie_word_embeddings = 1.0, False
    model = GPT2LMHeadModel(config).eval()
    model.lm_head.weight.data[torch.from_numpy(tokenizer.is_fallback())] = 0
    model.lm_head.weight.data[tokenizer.eos_id] = 0

    def ours(count):
        return "".join(
            continue_text(model, tokenizer, "猫は", Sampling(count, temperature=0, seed=0))
        )

    prompt = torch.tensor([[tokenizer.eos_id, *tokenizer.encode("猫は")]])
    theirs = model.generate(prompt, max_new_tokens=12, do_sample=False, pad_token_id=0)[0]
    assert "猫は" + ours(12) == tokenizer.decode(theirs.tolist())
    assert ours(80).startswith(ours(12)) and len(ours(80)) > 80


def test_sampling_from_a_diverged_model_gets_a_plain_message():
    model = jobs.tiny_model()
    model.lm_head.weight.data[5] = float("nan")
    with pytest.raises(UserError, match="diverged"):
        list(continue_text(model, jobs.tokenizer(), "a", Sampling(3, 0.8, 1)))


@pytest.mark.parametrize("family", ["gpt2", "mistral"])
def test_texts_sampled_side_by_side_are_those_sampled_alone(family):
    from transformers import AutoConfig, AutoModelForCausalLM

    tokenizer = jobs.tokenizer()
    shape = {"num_hidden_layers": 2, "hidden_size": 16, "num_attention_heads": 2}
    shape |= {"max_position_embeddings": 24, "vocab_size": tokenizer.vocab_size}
    if family == "mistral":
        shape |= {"num_key_value_heads": 1, "intermediate_size": 16, "sliding_window": 9}
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, **shape, initializer_range=0.5)
    model = AutoModelForCausalLM.from_config(config).double().eval()

    def drafts():
        """Some end early, and some outgrow the context, each at its own time."""
        return [
            Draft(tokenizer, range(10, 11 + 5 * n), range(n, 300, 50), Sampling(50, 0.8, n))
            for n in range(7)
        ]

    together, alone = drafts(), drafts()
    list(write(model, together))
    for draft in alone:
        list(write(model, [draft]))
    assert [draft.ids for draft in together] == [draft.ids for draft in alone]
    drawn = [len(draft.ids) - 1 - 5 * n for n, draft in enumerate(together)]
    assert min(drawn) < 50 == max(drawn)
