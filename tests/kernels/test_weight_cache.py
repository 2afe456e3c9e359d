"""Packed copies, and gradients accumulated in place."""

import weakref
from functools import partial
from unittest.mock import patch

import pytest
import torch
from torch import nn
from torch.profiler import profile
from torch.utils.checkpoint import checkpoint

from fugaku_llm.kernels.dropout import Dropout
from fugaku_llm.kernels.library import Library
from fugaku_llm.kernels.plain import HeadNorm, Kernels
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


def llama_block(kernels, viewed=False):
    """Its parameters, and the function of its input. Tensor parallelism views the norms' gains."""
    torch.manual_seed(0)
    shapes = [(24,), (6,), (6,), (48, 24), (40, 24), (40,), (40, 24), (24, 40)]
    parameters, rotation = [nn.Parameter(torch.randn(s) / 2) for s in shapes], torch.rand(20, 2, 3)

    def block(x):
        gain, query, key = (p.view_as(p) if viewed else p for p in parameters[:3])
        qkv, gate, gate_bias, up, down = parameters[3:]
        mixed = kernels.linear(kernels.rms_norm(x, gain, 1e-6), qkv)
        norm = HeadNorm(query, key, 1e-6)
        mixed = kernels.rotary_attention(mixed, 4, 2, rotation, window=7, norm=norm)
        normed = kernels.rms_norm(mixed, gain, 1e-6)
        return kernels.gated_mlp(normed, (gate, gate_bias), (up, None), (down, None), x)

    return parameters, block


@pytest.mark.parametrize("viewed", [False, True])
@pytest.mark.parametrize("in_place", [False, True])
def test_a_llama_block_accumulates_as_in_pytorch(in_place, viewed):
    def gradients(kernels, call=lambda block, x: block(x)):
        parameters, block = llama_block(kernels, viewed)
        for x in torch.randn(3, 2, 20, 24):
            (y := call(block, x)).square().mean().backward()
            with torch.no_grad():
                assert torch.equal(block(x), y)
        return [parameter.grad for parameter in parameters]

    kernels = TunedKernels(Library(1), keep_packed=True, accumulate_in_place=in_place)
    ours = gradients(kernels)
    torch.testing.assert_close(ours, gradients(Kernels()), rtol=1e-4, atol=1e-5)
    assert all(map(torch.equal, gradients(kernels, partial(checkpoint, use_reentrant=False)), ours))


def test_a_llama_block_leaves_no_arithmetic_to_pytorch():
    _, block = llama_block(TunedKernels(Library(1), accumulate_in_place=True))
    x = torch.randn(2, 20, 24)
    with profile() as profiler:
        block(x).backward(x)
    used = {event.name for event in profiler.events() if event.name.startswith("aten::")}
    harmless = "empty view as_strided flatten detach alias select slice permute numpy_T zero_ fill_"
    harmless += " view_as resize_"
    assert used and {name.removeprefix("aten::") for name in used} <= set(harmless.split())


def test_a_llama_block_keeps_no_output_of_a_norm_or_of_swiglu():
    _, block = llama_block(TunedKernels(Library(1)))
    kept = {}
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: kept.setdefault(x.data_ptr(), x), lambda x: x
    ):
        block(torch.randn(3, 20, 24))
    widths = [x.shape[-1] for x in kept.values() if x.shape[:-1].numel() == 3 * 20]
    assert sorted(widths) == [24, 24, 40, 40, 48]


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
