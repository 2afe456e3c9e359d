"""Packed copies, and gradients accumulated in place."""

import weakref
from unittest.mock import patch

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from fugaku_llm.kernels.dropout import Dropout
from fugaku_llm.kernels.library import Library
from fugaku_llm.kernels.plain import Kernels
from fugaku_llm.kernels.tuned import TunedKernels


def small_model():
    torch.manual_seed(0)
    shapes = [(50, 24), (24,), (24,), (72, 24), (72,), (40, 24), (40,), (24, 40), (24,)]
    return [nn.Parameter(torch.randn(shape) / 4) for shape in shapes]


def loss_of(kernels, parameters, tokens):
    table, gain, shift, qkv, qkv_bias, *mlp = parameters
    x = kernels.embedding(tokens, table)
    mixed = kernels.linear(kernels.layer_norm(x, gain, shift), qkv, qkv_bias)
    mixed = kernels.attention(mixed, 2, Dropout(0.2, 1, 1, 0))
    x = kernels.mlp(kernels.dropout_add(mixed, shift, x, Dropout(0.2, 1, 2, 0)), *mlp, residual=x)
    where = {"vocab_start": 0, "vocab_size": 47, "group": None}
    return kernels.linear_cross_entropy(x, table, tokens.roll(1), **where)


def accumulated(kernels, recompute=False):
    parameters = small_model()
    for tokens in torch.randint(47, (3, 2, 20)):
        if recompute:
            loss = checkpoint(loss_of, kernels, parameters, tokens, use_reentrant=False)
        else:
            loss = loss_of(kernels, parameters, tokens)
        (loss / 3).backward()
    return [parameter.grad for parameter in parameters]


@pytest.mark.parametrize("in_place", [False, True])
def test_micro_batches_accumulate_as_in_pytorch(in_place):
    kernels = TunedKernels(Library(1), keep_packed=True, accumulate_in_place=in_place)
    plain = accumulated(kernels)
    torch.testing.assert_close(plain, accumulated(Kernels()), rtol=1e-4, atol=1e-6)
    assert all(map(torch.equal, accumulated(kernels, recompute=True), plain))


def test_gradients_land_in_the_buffer_that_is_there():
    kernels, weight = (
        TunedKernels(Library(1), accumulate_in_place=True),
        nn.Parameter(torch.ones(3, 2)),
    )
    flat = torch.ones(10)
    weight.grad = flat[2:8].view(3, 2)
    kernels.linear(torch.ones(1, 4, 2), weight).sum().backward()
    assert flat.tolist() == [1, 1, 5, 5, 5, 5, 5, 5, 1, 1]


def test_a_weight_is_packed_once_a_step_for_each_direction():
    kernels = TunedKernels(Library(1), keep_packed=True)
    with patch.object(kernels.library, "pack", wraps=kernels.library.pack) as pack:
        accumulated(kernels)
    assert pack.call_count == 2 * 4


def test_a_changed_weight_is_packed_again():
    kernels, x = TunedKernels(Library(1), keep_packed=True), torch.ones(1, 1, 2)
    weight = nn.Parameter(torch.ones(1, 2))
    assert kernels.linear(x, weight) == 2
    with torch.no_grad():
        weight += 1
    assert kernels.linear(x, weight) == 4
    weight.data += 1  # as ZeRO does, unseen by the version counter
    kernels.weights_changed()
    assert kernels.linear(x, weight) == 6


@pytest.mark.parametrize("edited", [False, True])
def test_a_normalised_input_is_recomputed_unless_it_was_edited(edited):
    _, gain, shift, weight, *_ = small_model()
    x, grads = torch.randn(2, 500, 24), []
    for kernels in Kernels(), TunedKernels(Library(1)):
        normed = kernels.layer_norm(x, gain, shift)
        if edited:
            normed.mul_(2)
        y, alive = kernels.linear(normed.view_as(normed), weight), weakref.ref(normed)
        del normed
        grads.append(torch.autograd.grad(y.square().sum(), weight, retain_graph=True))
    assert (alive() is not None) == edited
    torch.testing.assert_close(*grads, rtol=1e-4, atol=1e-2)
