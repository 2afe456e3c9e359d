"""Each operator, forward and backward, against its textbook formula in float64."""

import math
from functools import partial
from unittest.mock import patch

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from fugaku_llm.kernels import loss
from fugaku_llm.kernels.build import number_format
from fugaku_llm.kernels.dropout import Dropout
from fugaku_llm.kernels.library import Library
from fugaku_llm.kernels.native import supported_instruction_sets
from fugaku_llm.kernels.plain import HeadNorm, Kernels
from fugaku_llm.kernels.tuned import TunedKernels

quick = settings(max_examples=25)
batches, lengths, widths = st.integers(0, 3), st.integers(0, 70), st.integers(1, 70)
poisons = st.sampled_from([None, None, None, math.nan, math.inf, -math.inf])
dropouts = st.none() | st.builds(
    Dropout,
    rate=st.sampled_from([0, 0.1, 0.7]),
    seed=st.integers(0, 2**63),
    site=st.integers(0, 200),
    first_sample=st.integers(0, 2**40),
    first_head=st.integers(0, 30),
)
# Blocks this small give small inputs several of each, and edges.
setups = st.fixed_dictionaries(
    {
        "blocks": st.dictionaries(
            st.sampled_from(["depth", "columns", "strip", "queries", "keys"]), st.integers(1, 40)
        ),
        "threads": st.integers(2, 4),
        "keep_packed": st.booleans(),
        "strided": st.booleans(),
        "seed": st.integers(0, 1000),
    }
)


@pytest.fixture(
    scope="session", params=supported_instruction_sets() + supported_instruction_sets(narrow=True)
)
def instruction_set(request):
    """The C check holds 16-bit products to tight bounds. Here they show that the parts fit."""
    return request.param


def run(function, inputs, seed):
    inputs = [None if x is None else x.detach().requires_grad_() for x in inputs]
    output = function(*inputs)
    direction = torch.randn(output.shape, generator=torch.Generator().manual_seed(seed))
    wanted = [x for x in inputs if x is not None]
    return [output.detach(), *torch.autograd.grad(output, wanted, direction.to(output.dtype))]


def assert_matches(found, expected, poisoned, bound=2e-5, least_scale=1):
    """A bad value may spread further than in the formula, but never hides or comes from nowhere."""
    assert found.shape == expected.shape
    finite = found.isfinite()
    assert not (finite & ~expected.isfinite()).any()
    assert poisoned or finite.all()
    if finite.any():
        scale = max(least_scale, expected[finite].abs().max())
        assert (found[finite] - expected[finite]).abs().max() <= bound * scale


def check(instruction_set, setup, operator, formula, shapes, poison=None):
    generator = torch.Generator().manual_seed(setup["seed"])

    def draw(shape):
        values = torch.randn(*shape, 2, generator=generator)[..., 0]
        return values if setup["strided"] else values.contiguous()

    inputs = [None if shape is None else draw(shape) for shape in shapes]
    if poisoned := poison is not None and inputs[0].numel() > 0:
        inputs[0][tuple(setup["seed"] % size for size in inputs[0].shape)] = poison
    expected = run(formula, [None if x is None else x.double() for x in inputs], setup["seed"])

    def results(kernels):
        return run(lambda *tensors: operator(kernels, *tensors), inputs, setup["seed"])

    def tuned(threads, keep_packed):
        library = Library(threads, instruction_set, setup["blocks"])
        return results(TunedKernels(library, keep_packed=keep_packed))

    ours, again = tuned(1, False), tuned(setup["threads"], setup["keep_packed"])
    bound = 2e-5 if number_format(instruction_set) == "fp32" else 5e-2
    # Rounding leaves noise in a weight's gradient even where its terms cancel.
    terms = expected[1].nan_to_num(0, 0, 0).norm() / max(1, expected[1].shape[-1]) ** 0.5
    least = 1 if bound < 1e-3 else 1 + terms
    for found, repeated, wanted in zip(ours, again, expected, strict=True):
        assert_matches(found, wanted, poisoned, bound, least if wanted.dim() == 1 else 1)
        torch.testing.assert_close(repeated, found, rtol=0, atol=0, equal_nan=True)
    if not poisoned:
        for found, wanted in zip(results(Kernels()), expected, strict=True):
            assert_matches(found, wanted, poisoned)


def plus(x, term):
    return x if term is None else x + term


@quick
@given(setups, batches, lengths, st.integers(0, 70), st.integers(0, 70), st.booleans(), poisons)
def test_linear(instruction_set, setup, batch, time, inputs, outputs, extras, poison):
    extra = [(outputs,), (batch, time, outputs)] if extras else [None, None]
    check(
        instruction_set,
        setup,
        lambda kernels, *tensors: kernels.linear(*tensors),
        lambda x, weight, bias, residual: plus(plus(x @ weight.T, bias), residual),
        [(batch, time, inputs), (outputs, inputs), *extra],
        poison,
    )


@quick
@given(setups, batches, lengths, widths, widths, st.booleans(), poisons)
def test_mlp(instruction_set, setup, batch, time, width, hidden, extras, poison):
    def formula(x, up, up_bias, down, down_bias, residual):
        u = x @ up.T + up_bias
        gelu = u / 2 * (1 + torch.tanh(math.sqrt(2 / math.pi) * (u + 0.044715 * u**3)))
        return plus(plus(gelu @ down.T, down_bias), residual)

    extra = [(width,), (batch, time, width)] if extras else [None, None]
    shapes = [(batch, time, width), (hidden, width), (hidden,), (width, hidden), *extra]
    check(instruction_set, setup, lambda kernels, *t: kernels.mlp(*t), formula, shapes, poison)


@quick
@given(setups, batches, lengths, st.integers(4, 150), poisons)
def test_layer_norm(instruction_set, setup, batch, time, width, poison):
    def formula(x, weight, bias):
        centred = x - x.mean(-1, keepdim=True)
        return centred / (centred.square().mean(-1, keepdim=True) + 1e-5).sqrt() * weight + bias

    shapes = [(batch, time, width), (width,), (width,)]
    check(
        instruction_set, setup, lambda kernels, *t: kernels.layer_norm(*t), formula, shapes, poison
    )


@quick
@given(setups, batches, lengths, st.integers(4, 150), st.sampled_from([1e-6, 0.5]), poisons)
def test_rms_norm(instruction_set, setup, batch, time, width, eps, poison):
    check(
        instruction_set,
        setup,
        lambda kernels, x, weight: kernels.rms_norm(x, weight, eps),
        lambda x, weight: x / (x.square().mean(-1, keepdim=True) + eps).sqrt() * weight,
        [(batch, time, width), (width,)],
        poison,
    )


@quick
@given(setups, batches, lengths, widths, widths, st.tuples(*[st.booleans()] * 4), poisons)
def test_gated_mlp(instruction_set, setup, batch, time, width, hidden, extras, poison):
    def operator(kernels, x, gate, up, down, gate_bias, up_bias, down_bias, residual):
        return kernels.gated_mlp(x, (gate, gate_bias), (up, up_bias), (down, down_bias), residual)

    extra = (hidden,), (hidden,), (width,), (batch, time, width)
    shapes = [(batch, time, width), (hidden, width), (hidden, width), (width, hidden)]
    shapes += [shape if present else None for shape, present in zip(extra, extras, strict=True)]
    check(instruction_set, setup, operator, partial(operator, Kernels()), shapes, poison)


def textbook_attention(qkv, heads, dropout):
    batch, time, features = qkv.shape
    size = features // 3 // heads
    query, key, value = qkv.reshape(batch, time, heads, 3, size).transpose(1, 2).unbind(3)
    scores = query @ key.mT / math.sqrt(size)
    weights = scores.masked_fill(torch.ones(time, time).triu(1) > 0, -math.inf).softmax(-1)
    if dropout:
        weights = dropout.apply(weights, dropout.attention_keys(batch, heads, time))
    return (weights @ value).transpose(1, 2).reshape(batch, time, heads * size)


@quick
@given(setups, batches, st.integers(0, 140), st.integers(1, 3), widths | st.just(144), dropouts)
def test_attention(instruction_set, setup, batch, time, heads, size, dropout):
    check(
        instruction_set,
        setup,
        lambda kernels, qkv: kernels.attention(qkv, heads, dropout),
        lambda qkv: textbook_attention(qkv, heads, dropout),
        [(batch, time, heads * 3 * size)],
    )


def random_rotation(time, size):
    """Longer than 1, as YaRN's is."""
    angles = 7 * torch.rand(time, size // 2, generator=torch.Generator().manual_seed(0))
    return 1.1 * torch.stack([angles.cos(), angles.sin()], 1)


@settings(max_examples=60)
@given(
    setups,
    st.tuples(batches, st.integers(0, 210), st.integers(1, 3), st.integers(1, 4)),
    st.integers(1, 35) | st.sampled_from([56, 64]),
    st.none() | st.integers(1, 220),
    st.booleans(),
    dropouts,
)
def test_rotary_attention(instruction_set, setup, sizes, half, window, normed, dropout):
    (batch, time, kv_heads, group), size = sizes, 2 * half
    rotation = random_rotation(time, size)

    def operator(kernels, qkv, query, key):
        norm = HeadNorm(query, key, 0.01) if normed else None
        options = {"window": window, "norm": norm, "dropout": dropout}
        return kernels.rotary_attention(qkv, kv_heads * group, kv_heads, rotation, **options)

    shapes = [(batch, time, kv_heads * (group + 2) * size), *[(size,) if normed else None] * 2]
    check(instruction_set, setup, operator, partial(operator, Kernels()), shapes)


@pytest.mark.parametrize("window", [None, 1, 96, 97, 300])
def test_one_key_value_head_gives_the_same_bits_on_48_threads(window):
    inputs = torch.randn(1, 700, 6 * 16), torch.randn(16), torch.randn(16)

    def results(kernels):
        def attend(qkv, *gains):
            options = {"window": window, "norm": HeadNorm(*gains, 1e-6)}
            return kernels.rotary_attention(qkv, 4, 1, random_rotation(700, 16), **options)

        return run(attend, inputs, 0)

    assert all(map(torch.equal, *(results(TunedKernels(Library(n))) for n in (1, 48))))


def test_keys_far_outside_the_window_are_never_read():
    kernels, qkv = (
        TunedKernels(Library(1, blocks={"queries": 64, "keys": 96})),
        torch.ones(1, 400, 8),
    )
    qkv[0, 0] = math.nan
    rotation = random_rotation(400, 2)
    results = run(lambda x: kernels.rotary_attention(x, 2, 1, rotation, window=8), [qkv], 0)
    assert all(x[0, 0].isnan().all() and x[0, 256:].isfinite().all() for x in results)


@pytest.mark.parametrize(
    ("features", "kv_heads", "rotation", "window", "complaint"),
    [
        (32, 3, (5, 2, 2), None, "evenly"),
        (24, 2, (5, 2, 1), None, "even head size"),
        (33, 2, (5, 2, 2), None, "Expected"),
        (32, 2, (4, 2, 2), None, "Expected"),
        (32, 2, (5, 2, 2), 0, "at least one key"),
    ],
)
def test_rotary_attention_refuses_what_c_would_misread(
    features, kv_heads, rotation, window, complaint
):
    kernels, qkv = TunedKernels(Library(1)), torch.ones(1, 5, features)
    with pytest.raises(ValueError, match=complaint):
        kernels.rotary_attention(qkv, 4, kv_heads, torch.ones(rotation), window=window)


@pytest.mark.parametrize("poison", [math.nan, math.inf])
@pytest.mark.parametrize("part", range(3), ids=["query", "key", "value"])
def test_a_bad_value_shows_in_its_own_head_only(instruction_set, poison, part):
    qkv = torch.rand(1, 50, 2, 3, 9, generator=torch.Generator().manual_seed(0))
    kernels = TunedKernels(Library(1, instruction_set))
    clean = run(lambda x: kernels.attention(x, 2), [qkv.flatten(2)], 0)
    qkv[0, 30, 0, part, 4] = poison
    out, grad = run(lambda x: kernels.attention(x, 2), [qkv.flatten(2)], 0)
    assert not out[0, 30, :9].isfinite().all() and not grad[0, 30, :27].isfinite().all()
    assert torch.equal(out[..., 9:], clean[0][..., 9:])
    assert torch.equal(grad[..., 27:], clean[1][..., 27:])


@quick
@given(setups, batches, lengths, widths, st.booleans(), dropouts, poisons)
def test_dropout_add(instruction_set, setup, batch, time, width, extras, dropout, poison):
    def formula(x, bias, residual):
        x = plus(x, bias)
        return plus(
            dropout.apply(x, dropout.activation_keys(batch, time)) if dropout else x, residual
        )

    extra = [(width,), (batch, time, width)] if extras else [None, None]
    check(
        instruction_set,
        setup,
        lambda kernels, *tensors: kernels.dropout_add(*tensors, dropout),
        formula,
        [(batch, time, width), *extra],
        poison,
    )


@quick
@given(setups, batches, lengths, widths)
def test_embedding(instruction_set, setup, batch, time, width):
    tokens = torch.arange(batch * time).reshape(batch, time) ** 2 % 11
    check(
        instruction_set,
        setup,
        lambda kernels, table: kernels.embedding(tokens, table),
        lambda table: table[tokens],
        [(11, width)],
    )


@quick
@given(setups, batches, lengths, widths, st.integers(1, 150), st.integers(0, 9), poisons)
def test_linear_cross_entropy(instruction_set, setup, batch, time, width, words, padding, poison):
    generator = torch.Generator().manual_seed(setup["seed"])
    targets = torch.randint(words, (batch, time), generator=generator)
    targets[:, 3::5] = -100

    def formula(x, weight):
        logits = (x @ weight[:words].T).flatten(0, 1)
        total = F.cross_entropy(logits, targets.flatten(), reduction="sum")
        return total / max(1, (targets >= 0).sum())

    def operator(kernels, x, weight):
        where = {"vocab_start": 0, "vocab_size": words, "group": None}
        return kernels.linear_cross_entropy(x, weight, targets, **where)

    shapes = [(batch, time, width), (words + padding, width)]
    with patch.multiple(loss, TILE_TOKENS=37, NARROW_TILE_TOKENS=37):
        check(instruction_set, setup, operator, formula, shapes, poison)
