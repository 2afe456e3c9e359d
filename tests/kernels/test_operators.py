"""Each operator, forward and backward, against its textbook formula in float64."""

import math
from unittest.mock import patch

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from fugaku_llm.kernels import loss
from fugaku_llm.kernels.dropout import Dropout
from fugaku_llm.kernels.library import Library
from fugaku_llm.kernels.plain import Kernels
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


def run(function, inputs, seed):
    inputs = [None if x is None else x.detach().requires_grad_() for x in inputs]
    output = function(*inputs)
    direction = torch.randn(output.shape, generator=torch.Generator().manual_seed(seed))
    wanted = [x for x in inputs if x is not None]
    return [output.detach(), *torch.autograd.grad(output, wanted, direction.to(output.dtype))]


def assert_matches(found, expected, poisoned):
    """A bad value may spread further than in the formula, but never hides or comes from nowhere."""
    assert found.shape == expected.shape
    finite = found.isfinite()
    assert not (finite & ~expected.isfinite()).any()
    assert poisoned or finite.all()
    if finite.any():
        scale = max(1, expected[finite].abs().max())
        assert (found[finite] - expected[finite]).abs().max() <= 2e-5 * scale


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
    for found, repeated, wanted in zip(ours, again, expected, strict=True):
        assert_matches(found, wanted, poisoned)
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
    with patch.object(loss, "TILE_TOKENS", 37):
        check(instruction_set, setup, operator, formula, shapes, poison)
