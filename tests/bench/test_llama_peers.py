"""Given the trainer's weights, each Llama peer computes the trainer's loss and gradients."""

import pytest
import torch

from fugaku_llm.bench.compute import Shape
from fugaku_llm.bench.step.peers import MODELS
from fugaku_llm.kernels.library import Library
from fugaku_llm.kernels.tuned import TunedKernels
from fugaku_llm.model.layers import Blueprint, share_of, whole_model
from fugaku_llm.model.llama import Llama
from fugaku_llm.model.tensor_parallel import TensorGroup

TOY = Llama(
    layers=2, hidden=48, heads=8, kv_heads=4, head_size=6, mlp=44, context=19, vocab_size=256
)


def as_theirs(peer, tensor, ours):
    """Our tensors by name, in the peer's names and order of rows."""
    share, theirs = TOY.model_copy(update={"heads": 8 // tensor, "kv_heads": 4 // tensor}), {}
    for name, values in ours.items():
        pieces = {
            f"llama.{piece.name}": values if piece.rows is None else values[piece.rows]
            for piece in share.pieces(name)
        }
        lean = {f"{name.removesuffix('_weight')}.weight": torch.cat(list(pieces.values()))}
        theirs |= lean if peer == "lean" else pieces
    return theirs


@pytest.mark.parametrize("tensor", [1, 2])
@pytest.mark.parametrize("peer", MODELS["llama"])
def test_a_peer_computes_the_trainers_loss_and_gradients(peer, tensor):
    torch.manual_seed(0)
    alone = TensorGroup(size=tensor, all_reduce=lambda *_, **__: None)
    model = whole_model(Blueprint(TOY, TunedKernels(Library(1)), alone))
    # Large weights, since small ones would hide a wrong rotation.
    ours = {share_of(p).region.name: torch.nn.init.normal_(p, std=0.5) for p in model.parameters()}
    other = MODELS["llama"][peer](Shape(TOY, 2, tensor))
    theirs, weights = dict(other.named_parameters()), as_theirs(peer, tensor, ours)
    assert theirs.keys() == weights.keys()
    for name, parameter in theirs.items():
        parameter.data.copy_(weights[name].detach())

    inputs, targets = torch.randint(256 // tensor, (2, 2, 19))
    losses = model((inputs, targets, torch.tensor([0]))), other(inputs, targets)
    torch.testing.assert_close(*losses, rtol=1e-5, atol=0)
    sum(losses).backward()
    expected = as_theirs(peer, tensor, {name: p.grad for name, p in ours.items()})
    found = {name: p.grad for name, p in theirs.items()}
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)
