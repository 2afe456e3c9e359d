"""The fused loss under tensor parallelism, and its refusals."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F

from fugaku_llm.kernels import loss
from fugaku_llm.kernels.library import Library
from fugaku_llm.kernels.plain import Kernels
from fugaku_llm.kernels.tuned import TunedKernels

ALONE = {"vocab_start": 0, "vocab_size": 5, "group": None}


@pytest.fixture(params=["tuned", "torch"])
def kernels(request):
    return TunedKernels(Library(1)) if request.param == "tuned" else Kernels()


@pytest.mark.parametrize("spread", [1, 100], ids=["mild", "one rank dwarfs the others"])
def test_three_ranks_of_which_one_holds_only_padding(kernels, spread, monkeypatch):
    monkeypatch.setattr(loss, "TILE_TOKENS", 16)
    torch.manual_seed(0)
    x, table, targets = torch.randn(2, 20, 9), torch.randn(48, 9), torch.randint(27, (2, 20))
    table[:16] *= spread
    targets[1, 15:] = -100
    store = dist.HashStore()

    def rank(number):
        group = dist.ProcessGroupGloo(store, number, 3, timedelta(seconds=60))
        mine = [x.clone().requires_grad_(), table[16 * number :][:16].clone().requires_grad_()]
        where = {"vocab_start": 16 * number, "vocab_size": 27, "group": group}
        value = kernels.linear_cross_entropy(*mine, targets, **where)
        return value.detach(), *torch.autograd.grad(value * 3, mine)

    with ThreadPoolExecutor(3) as pool:
        values, grad_x, grad_table = zip(*pool.map(rank, range(3)), strict=True)
    whole = [x.double().requires_grad_(), table.double().requires_grad_()]
    expected = F.cross_entropy((whole[0] @ whole[1][:27].T).flatten(0, 1), targets.flatten())
    assert values[0] == values[1] == values[2] == pytest.approx(expected.item(), rel=1e-5)
    gradients = sum(grad_x), torch.cat(grad_table)
    for found, wanted in zip(gradients, torch.autograd.grad(expected * 3, whole), strict=True):
        assert (found - wanted).abs().max() <= 1e-4 * wanted.abs().max()


@pytest.mark.parametrize("words", [49_152, 128_257])
def test_many_unlikely_words_are_not_lost_beside_a_likely_one(instruction_set, words):
    logits = torch.full((2, words), -17.0)
    logits[:, :16] = 0
    expected = logits.double().exp().sum(1)
    _, sums = Library(1, instruction_set).exponentiate_rows(logits)
    torch.testing.assert_close(sums.double(), expected, rtol=2e-6, atol=0)


def test_without_gradients_the_value_is_the_same(kernels):
    inputs = torch.randn(1, 9, 4), torch.randn(5, 4, requires_grad=True), torch.randint(5, (1, 9))
    value = kernels.linear_cross_entropy(*inputs, **ALONE)
    with torch.no_grad():
        assert kernels.linear_cross_entropy(*inputs, **ALONE) == value


@pytest.mark.parametrize("target", [5, -1])
def test_a_target_outside_the_vocabulary_is_refused(kernels, target):
    inputs = torch.ones(1, 1, 4), torch.ones(8, 4), torch.tensor([[target]])
    with pytest.raises(IndexError, match=f"Target {target} is outside"):
        kernels.linear_cross_entropy(*inputs, **ALONE)


def test_a_second_backward_pass_is_refused_rather_than_wrong():
    inputs = torch.ones(1, 1, 4), torch.ones(5, 4, requires_grad=True), torch.tensor([[1]])
    value = TunedKernels(Library(1)).linear_cross_entropy(*inputs, **ALONE)
    value.backward(retain_graph=True)
    with pytest.raises(RuntimeError, match="only once"):
        value.backward()


def test_ignored_tokens_get_no_logits(monkeypatch):
    library, rows = Library(1), []
    exponentiate = library.exponentiate_rows
    monkeypatch.setattr(
        library, "exponentiate_rows", lambda x: rows.append(len(x)) or exponentiate(x)
    )
    targets = torch.tensor([[-100, -100, 3, -100, 1]])
    where = {"vocab_start": 0, "vocab_size": 4, "group": None}
    TunedKernels(library).linear_cross_entropy(
        torch.ones(1, 5, 8), torch.ones(4, 8), targets, **where
    )
    assert rows == [2]
