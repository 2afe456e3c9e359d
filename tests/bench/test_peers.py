"""Given the trainer's weights, each peer computes the trainer's loss and gradients."""

import pytest
import torch

from fugaku_llm.bench.compute import Shape
from fugaku_llm.bench.step.peers import build_peer
from fugaku_llm.kernels.library import Library
from fugaku_llm.kernels.tuned import TunedKernels
from fugaku_llm.model.gpt2 import GPT2
from fugaku_llm.model.layers import Blueprint, share_of, whole_model
from fugaku_llm.model.llama import Llama
from fugaku_llm.model.tensor_parallel import TensorGroup
from fugaku_llm.model.weights import RandomWeights

SIZES = {"layers": 2, "hidden": 48, "heads": 8, "context": 19, "vocab_size": 256}
TOYS = GPT2(**SIZES), Llama(**SIZES, kv_heads=4, head_size=6, mlp=44)


@pytest.mark.parametrize("tensor", [1, 2])
@pytest.mark.parametrize("peer", ["lean", "transformers"])
@pytest.mark.parametrize("toy", TOYS, ids=lambda toy: toy.family)
def test_a_peer_computes_the_trainers_loss_and_gradients(toy, peer, tensor):
    torch.manual_seed(0)
    alone = TensorGroup(size=tensor, all_reduce=lambda *_, **__: None)
    model = whole_model(Blueprint(toy, TunedKernels(Library(1)), alone))
    # Large weights, since small ones would hide a wrong rotation.
    shape, weights = Shape(toy, 2, tensor), RandomWeights(toy, seed=0, std=0.5)
    for parameter in model.parameters():
        parameter.data.copy_(weights.read(share_of(parameter).region).view_as(parameter))
    other = build_peer(peer, shape, weights)

    inputs, targets = torch.randint(256 // tensor, (2, 2, 19))
    losses = model((inputs, targets, torch.tensor([0]))), other(inputs, targets)
    torch.testing.assert_close(*losses, rtol=1e-5, atol=0)
    sum(losses).backward()
    expected = {}
    for parameter in model.parameters():
        expected |= other.renamed(shape, share_of(parameter).region.name, parameter.grad)
    found = {name: p.grad for name, p in other.named_parameters()}
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)
