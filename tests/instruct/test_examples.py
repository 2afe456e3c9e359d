"""The prompt format, and the samples that tuning draws."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fugaku_llm.errors import UserError
from fugaku_llm.shards.examples import Examples, encode_examples, pack
from fugaku_llm.tokenizer.chat import encode_prompt
from fugaku_llm.tokenizer.fugaku_format import prompt_text
from tests.instruct.support import FORMAT, dolly, prepared, tokenizer, turns, write_rows
from tests.tokenizer.support import any_text, bilingual, stock_tokenizer


def test_the_prompt_is_the_one_that_fugaku_llm_published():
    assert encode_prompt(tokenizer(), turns("猫")) == tokenizer().encode(FORMAT.format("猫"))


@settings(max_examples=40)
@given(st.lists(st.tuples(any_text, any_text), min_size=1, max_size=3))
def test_the_targets_are_the_responses_and_their_ends(exchanges):
    ours, messages = tokenizer(), turns(*(text for pair in exchanges for text in pair))
    inputs, targets = encode_examples(ours, messages)[0].T.tolist()
    assert ours.decode(inputs) == prompt_text(messages)
    ends = [place for place, target in enumerate(targets) if target == ours.eos_id]
    assert len(ends) == len(exchanges)
    for turn, (after, end) in enumerate(zip([-1, *ends], ends, strict=False)):
        prompt = encode_prompt(ours, messages[: 2 * turn + 1])
        response = targets[len(prompt) - 1 : end]
        assert set(targets[after + 1 : len(prompt) - 1]) == {-100}
        assert inputs[: end + 1] == prompt + response
        assert ours.decode(response) == exchanges[turn][1]


def test_a_dummy_prefix_does_not_enter_the_response():
    options = {"normalization_rule_name": "identity", "remove_extra_whitespaces": False}
    stock = stock_tokenizer(bilingual(), byte_fallback=True, **options)
    inputs = encode_examples(stock, turns("cat", "dog"))[0][:, 0].tolist()
    assert inputs == stock.encode(FORMAT.format("cat") + "dog")


@given(st.lists(st.integers(1, 20), max_size=40))
def test_packing_keeps_every_example_and_wastes_no_sample(lengths):
    samples = pack(list(enumerate(lengths)), 20)
    assert sorted(span for sample in samples for span in sample) == list(enumerate(lengths))
    sizes = sorted(sum(length + 1 for _, length in sample) for sample in samples)
    assert all(size <= 21 for size in sizes)
    assert len(sizes) < 2 or sizes[0] + sizes[1] > 21


def texts_in(sample):
    """Each example's text, from its inputs."""
    text = tokenizer().decode(sample[0])
    return [FORMAT[:3] + rest for rest in text.split(FORMAT[:3])[1:]]


@pytest.mark.parametrize("packed", [False, True])
def test_an_epoch_has_each_example_once_and_none_that_is_held_out(workdir, packed):
    rows = dolly()
    write_rows("qa.jsonl", rows)
    write_rows("again.jsonl", [row | {"output": "the"} for row in rows[:30]])
    sources = [{"name": "qa", "path": "qa.jsonl"}, {"name": "again", "path": "again.jsonl"}]
    plan = prepared(instruct={"sources": sources, "pack": packed})[1]
    examples, count = Examples(plan.examples, seed=1), plan.examples.facts()["samples"]
    first, second = (
        [text for n in range(at, at + count) for text in texts_in(examples.sample(n))]
        for at in (0, count)
    )
    held = [
        text
        for name, spans in examples.heldout.items()
        for number in range(len(spans))
        for text in texts_in(examples.heldout_sample(name, number))
    ]
    everything = [FORMAT.format(row["instruction"]) + row["output"] for row in rows]
    everything += [FORMAT.format(row["instruction"]) + "the" for row in rows[:30]]
    assert Counter(first + held) == Counter(everything) == Counter(second + held)
    assert first != second and len(held) >= 18 and (count < len(first)) == packed
    assert not {text.split("?")[0] for text in first} & {text.split("?")[0] for text in held}


def test_long_examples_are_cut_or_dropped_and_counted(workdir):
    long = "the cat " * 200
    write_rows("qa.jsonl", [{"messages": turns("q", long)}, {"messages": turns(long, "a")}])
    plan = prepared()[1]
    tally = plan.examples.facts()["sources"][0]
    assert (tally["records"], tally["train"], tally["cut"]) == (2, 1, 1)
    targets = Examples(plan.examples, seed=1).sample(0)[1]
    assert targets[-1] >= 0 and tokenizer().eos_id not in targets
    with pytest.raises(UserError, match=r"Raise model.context: .* takes \d+ of 8 tokens"):
        prepared(model={"context": 8})
