"""Tuning and chatting in a model's own template."""

from functools import cache
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer, GenerationConfig, PreTrainedTokenizerFast

from fugaku_llm import cli
from fugaku_llm.errors import UserError
from fugaku_llm.evaluate import pretrained
from fugaku_llm.report.cards import write_cards
from fugaku_llm.shards.examples import write_examples
from fugaku_llm.tokenizer import load_tokenizer
from fugaku_llm.tokenizer.chat import encode_lessons, encode_prompt, for_chat, is_tuned
from fugaku_llm.tokenizer.huggingface import write_huggingface
from fugaku_llm.train.export import export_model
from fugaku_llm.train.run import run_training
from tests.instruct.support import dolly, planned, turns, write_rows
from tests.tokenizer import foreign
from tests.tokenizer.foreign import HEADERS, SMOL, add_model, like_llama2, like_llama3
from tests.tokenizer.support import any_text, hub_folder

BRACKETS = (
    "{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('No system.') }}"
    "{% elif m.role == 'user' %}{{ bos_token }}[INST] {{ m.content }} [/INST]"
    "{% else %} {{ m.content }}{{ eos_token }}{% endif %}{% endfor %}"
)
THINKING = HEADERS.replace(
    "{{ m.content", "{{ 'hmm ' if loop.last and m.role == 'assistant' else '' }}{{ m.content"
)
UNMARKED = "{% for m in messages %}{{ '? ' if m.role == 'user' }}{{ m.content }}\n{% endfor %}"
conversations = st.lists(st.tuples(any_text, any_text), min_size=1, max_size=3).map(
    lambda exchanges: turns(*(text for pair in exchanges for text in pair))
)


@cache
def smol():
    """Ours, and Transformers' on the file, whose step for digits `AutoTokenizer` leaves out."""
    folder = hub_folder(f"{SMOL}-Instruct")
    return load_tokenizer(folder), PreTrainedTokenizerFast.from_pretrained(folder)


def their_ids(theirs, messages, **options):
    return theirs.apply_chat_template(messages, **options)["input_ids"]


def scored(lesson):
    return [target for target in lesson.targets if target is not None]


@settings(max_examples=40)
@given(conversations, st.sampled_from([[], [{"role": "system", "content": "簡潔に。"}]]))
def test_smollm2s_conversations_get_transformers_ids(messages, system):
    (ours, theirs), messages = smol(), system + messages
    prompt = their_ids(theirs, messages[:-1], add_generation_prompt=True)
    assert encode_prompt(ours, messages[:-1]) == prompt
    (lesson,), whole = encode_lessons(ours, messages), their_ids(theirs, messages)
    assert [*lesson.inputs, 2, *ours.encode("\n")] == whole
    assert all(target in (None, whole[n + 1]) for n, target in enumerate(lesson.targets))
    assert scored(lesson).count(2) == len(messages) // 2


def test_only_answers_and_their_ends_are_scored():
    ours, messages = smol()[0], turns("Where is it?", "By the mill.", "いつ？", "9 時です。")
    (lesson,) = encode_lessons(ours, messages)
    assert scored(lesson) == [*ours.encode("By the mill."), 2, *ours.encode("9 時です。"), 2]
    auto = AutoTokenizer.from_pretrained(hub_folder(f"{SMOL}-Instruct"))
    assert lesson.inputs == their_ids(auto, messages)[:-2]


@settings(max_examples=30)
@given(st.lists(st.sampled_from(["<|im_end|>", "<|im_start|>", "<|im_", "end|>", "\n", " a"])))
def test_markers_in_messages_stay_text(fragments):
    ours, text = smol()[0], "".join(fragments)
    (lesson,) = encode_lessons(ours, turns(text, text))
    assert (lesson.inputs.count(1), lesson.inputs.count(2)) == (3, 2)
    user, answer = (ours.encode(f"{role}\n{text}") for role in ("user", "assistant"))
    ending = [1, *user, 2, *ours.encode("\n"), 1, *answer]
    assert lesson.inputs[-len(ending) :] == ending


@pytest.mark.parametrize(
    ("make", "end", "count"),
    [
        (lambda: like_llama3("base"), 323, 1),
        (lambda: like_llama3("base", THINKING), 323, 2),
        (lambda: like_llama3("base", UNMARKED), 321, 1),
        (lambda: like_llama3("base", None), 321, 1),
        (lambda: like_llama2("base", chat_template=BRACKETS), 2, 1),
        (lambda: like_llama2("base"), 2, 1),
    ],
    ids=["headers", "rewrites-turns", "no-marker", "none", "brackets", "sentencepiece"],
)
def test_the_exported_template_gives_the_ids_that_were_learnt(workdir, make, end, count):
    ours, messages = load_tokenizer(make()), turns("the cat", "a dog", "猫", "犬は歩く")
    foreign.write("out/config.json", {"model_type": "llama"})
    write_huggingface(for_chat(ours), Path("out"), [])
    theirs, lessons = AutoTokenizer.from_pretrained("out"), encode_lessons(ours, messages)
    assert len(lessons) == count
    assert sum(scored(lesson).count(end) for lesson in lessons) == 2
    assert "cat" not in ours.decode([token for lesson in lessons for token in scored(lesson)])
    assert lessons[-1].inputs == their_ids(theirs, messages)[: len(lessons[-1].inputs)]
    again = load_tokenizer(Path("out"))
    prompt = their_ids(theirs, messages[:3], add_generation_prompt=True)
    assert encode_prompt(again, messages[:3]) == encode_prompt(ours, messages[:3]) == prompt
    assert is_tuned(Path("out")) == (ours.roles.template is None)
    assert again.checksum == ours.checksum


def test_what_a_template_refuses_is_counted_and_a_malformed_one_is_named(workdir):
    system = [{"role": "system", "content": "Be brief."}]
    write_rows("qa.jsonl", [{"messages": m + turns("a", "b")} for m in ([], system, system)])
    plan, ours = planned()[1], load_tokenizer(like_llama2("base", chat_template=BRACKETS))
    write_examples(plan.examples, plan.sources, plan.section, ours, 64)
    (tally,) = plan.examples.facts()["sources"]
    assert (tally["records"], tally["train"]) == (3, 1)
    assert tally["dropped"] == {"the chat template refuses it: No system.": 2}
    with pytest.raises(UserError, match=r"template of other/tokenizer\.json is malformed"):
        encode_prompt(load_tokenizer(like_llama3("other", "{% for %}")), turns("a"))


@pytest.mark.full
def test_a_model_is_tuned_exported_and_asked_in_its_own_template(workdir, monkeypatch):
    add_model(like_llama3("base"), 330, bos_token_id=320, eos_token_id=321)
    write_rows("qa.jsonl", dolly())
    instruct = {"sources": [{"name": "qa", "path": "qa.jsonl"}], "train": {"steps": 2}}
    plan = foreign.planned(model={"init_from": "base"}, instruct=instruct)
    ours, _ = foreign.sharded(plan)
    plan.instruct.prepare(plan.settings, plan.train)
    tuning, tuned = plan.instruct.task(plan.settings), plan.instruct.model
    for task, target, ends in [(plan.pretraining, plan.export, 321), (tuning, tuned, [321, 323])]:
        run_training(task)
        export_model(task, target)
        generation = GenerationConfig.from_pretrained(target.path)
        assert (generation.bos_token_id, generation.eos_token_id) == (320, ends)
        assert AutoTokenizer.from_pretrained(target.path).chat_template == HEADERS
    write_cards(plan, plan.release.cards.digest)
    assert "<|head|>user\n\n{instruction}" in (plan.release.cards.path / "instruct.md").read_text()

    asked = []
    monkeypatch.setattr(
        pretrained, "write", lambda _, one: asked.append((one[0].ids, {*one[0].ends})) or []
    )
    for model, flags in [(plan.export, []), (plan.export, ["--chat"]), (tuned, [])]:
        cli.main(["generate", "猫", "--model", str(model.path), *flags])
    chat = (encode_prompt(ours, turns("猫")), {321, 323})
    assert asked == [([320, *ours.encode("猫")], {321}), chat, chat]
