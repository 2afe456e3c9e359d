"""The vector approximations across their whole range, where random inputs rarely reach."""

import torch
import torch.nn.functional as F

from fugaku_llm.kernels.library import Library


def test_exp_is_within_three_units_in_the_last_place(instruction_set):
    x = torch.linspace(-87, 0, 100_001)
    found = x[None].clone()
    Library(1, instruction_set).exponentiate_rows(found)
    assert (found[0] / x.double().exp() - 1).abs().max() < 3 * 2**-23


def test_gelu_and_its_slope_hold_far_into_both_tails(instruction_set):
    x = torch.cat([torch.linspace(-12, 12, 10_001), torch.tensor([-1e9, -1e3, 0, 1e3, 1e9])])[None]
    gelu, ones = torch.empty_like(x), torch.ones_like(x)
    slope = Library(1, instruction_set).gemm(ones[:, :1], ones, activated=gelu, preactivation=x)
    exact = x.double().requires_grad_()
    expected = F.gelu(exact, approximate="tanh")
    torch.testing.assert_close(gelu.double(), expected, rtol=1e-6, atol=1e-7)
    expected.sum().backward()
    torch.testing.assert_close(slope.double(), exact.grad, rtol=0, atol=4e-6)


def test_swiglu_and_its_slopes_hold_far_into_both_tails(instruction_set):
    x = torch.cat([torch.linspace(-30, 30, 10_001), torch.tensor([-1e9, -1e3, 0, 1e3, 1e9])])[None]
    silu, slope, ones = torch.empty_like(x), torch.empty_like(x), torch.ones_like(x)
    along_up = Library(1, instruction_set).gemm(
        ones[:, :1], ones, activated=silu, preactivation=ones, gate=x, grad_gate=slope
    )
    exact = x.double().requires_grad_()
    expected = F.silu(exact)
    torch.testing.assert_close(silu.double(), expected, rtol=1e-6, atol=1e-7)
    expected.sum().backward()
    torch.testing.assert_close(slope.double(), exact.grad, rtol=0, atol=4e-6)
    assert torch.equal(along_up, silu)


def test_the_callers_denormal_mode_is_left_alone(instruction_set):
    Library(1, instruction_set).gemm(torch.ones(2, 2), torch.ones(2, 2))
    assert torch.tensor(1e-30) * 1e-10 > 0
