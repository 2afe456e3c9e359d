import pytest

from fugaku_llm.config.load import load_settings
from fugaku_llm.errors import UserError


def load(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "my.yaml"
    path.write_bytes(text.encode(encoding))
    return load_settings([path])


def test_mappings_merge_and_lists_replace(tmp_path):
    settings = load(tmp_path, "sources: [{name: a, path: x.txt}]\ntrain: {steps: 7}\nmodel:\n")
    assert [source.name for source in settings.sources] == ["a"]
    assert (settings.train.steps, settings.train.global_batch, settings.model.layers) == (7, 8, 4)


def test_numbers_and_booleans_that_yaml_reads_as_text(tmp_path):
    settings = load(tmp_path, 'train: {lr: 1e-4, tokens: 4e11}\nparallel: {recompute: "false"}')
    assert (settings.train.lr, settings.train.tokens) == (1e-4, 400_000_000_000)
    assert settings.parallel.recompute is False


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_any_usual_way_of_saving(tmp_path, encoding, line_end):
    text = "# 設定\nname: 実験\n\ntrain:\n  steps: 5\n".replace("\n", line_end)
    settings = load(tmp_path, text, encoding)
    assert (settings.name, settings.train.steps) == ("実験", 5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name: a\ntrain:\n  stepz: 3", "line 3: train.stepz: unknown key. Did you mean 'steps'"),
        ("trian: {}", "line 1: trian: unknown key. Did you mean 'train'"),
        ("train: {steps: 2.5}", "train.steps: expected a whole number"),
        ("train: {steps: yes}", "train.steps: expected a number, got true"),
        ("train: {steps: -1}", "train.steps: expected 0 or more"),
        ("train: {steps: 0}", "train.steps: step 0 has random weights"),
        ("train: {lr: .nan}", "train.lr: expected a"),
        ("train: {lr: 1e-4, min_lr: 1}", "train.min_lr: 1.0 is above"),
        ("train: {precision: fp8}", "train.precision: expected 'fp32', 'auto', 'bf16' or 'fp16'"),
        ("train: {steps: 1, tokens: 9}", "say the same thing"),
        ("train: 5", "train: expected keys and values"),
        ("name: ../up", "cannot name a folder"),
        ("model: {heads: 5}", "model.heads: 5 heads do not divide model.hidden .256.. Try 4"),
        ("parallel: {tensor: 3}", "parallel.tensor: .* nearest valid layouts are .tensor: 4"),
        ("parallel: {pipeline: 5}", "parallel.pipeline: 5 is more than model.layers"),
        ("parallel: {data: 3}", "parallel.data: 3 does not divide train.global_batch"),
        ("parallel: {pipeline: 2, zero: 2}", "parallel.zero: ZeRO 2 cannot run with a pipeline"),
        ("parallel: {zero: 0}", "parallel.zero: without ZeRO"),
        ("parallel: {recompute: [1]}", "parallel.recompute: the stages are numbered 0 to 0"),
        ("sources: [{name: a, path: x}, {name: A, path: y}]", "2 sources are named 'a'"),
        ("sources: []", "sources: .* need at least one source"),
        ("train: {steps: 1}\ntrain: {lr: 1}", "line 2: 'train' is given twice"),
        ("train:\n\tsteps: 1", "line 2: not valid YAML"),
        ("", "must hold keys and values"),
        ("- a", "must hold keys and values"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(tmp_path, text, message):
    with pytest.raises(UserError, match=message) as caught:
        load(tmp_path, text)
    assert "\n" not in str(caught.value)


def test_a_legacy_encoding_is_named_not_misread(tmp_path):
    with pytest.raises(UserError, match="line 2: this is not UTF-8"):
        load(tmp_path, "train: {}\nname: 実験", "cp932")


def test_init_from_drops_the_default_shape(tmp_path):
    model = load(tmp_path, "model: {init_from: somewhere, context: 64}").model
    assert (model.layers, model.context) == (None, 64)


def two_files(tmp_path, first, second):
    for name, text in (("a.yaml", first), ("b.yaml", second)):
        (tmp_path / name).write_text(text)
    return load_settings([tmp_path / "a.yaml", tmp_path / "b.yaml"])


@pytest.mark.parametrize(
    ("first", "second", "place"),
    [
        ("model:\n  hidden: 250", "model: {layers: 2}", "a.yaml, line 2: model.heads"),
        ("sources:\n- {name: a, path: a}", "\nsources:\n- {path: b}", "b.yaml, line 3: sources"),
        ("train:\n  lr: high", "train:\n  steps: 2", "a.yaml, line 2: train.lr"),
    ],
)
def test_of_two_files_the_one_at_fault_is_cited(tmp_path, first, second, place):
    with pytest.raises(UserError, match=place):
        two_files(tmp_path, first, second)


def test_a_later_file_can_switch_an_optional_part_off(tmp_path):
    first = "instruct: {sources: [{name: a, path: a}]}\nevaluate: {mt_bench: {limit: 2}}"
    settings = two_files(tmp_path, first, "instruct: null\nevaluate: {mt_bench: null}\ntrain:")
    assert (settings.instruct, settings.evaluate.mt_bench) == (None, None)
    assert settings.train.steps == 300
