from dataclasses import replace

import pytest
import torch

from fugaku_llm.kernels.dropout import Dropout

BASE = Dropout(0.25, seed=7, site=3, first_sample=2**32 + 5)


def kept(dropout, batch=2, heads=4, time=128):
    keys = dropout.attention_keys(batch, heads, time)
    return dropout.apply(torch.ones(batch, heads, time, time), keys) != 0


def test_a_mask_depends_on_global_position_alone():
    part = replace(BASE, first_sample=BASE.first_sample + 1, first_head=2)
    assert torch.equal(kept(part, batch=1, heads=2, time=50), kept(BASE)[1:, 2:, :50, :50])


def test_tensor_ranks_drop_the_same_activations():
    assert torch.equal(
        replace(BASE, first_head=9).activation_keys(2, 8), BASE.activation_keys(2, 8)
    )


def test_the_rate_is_met_and_the_mean_is_kept():
    dropped = BASE.apply(torch.ones(8, 128, 128), BASE.activation_keys(8, 128))
    assert (dropped == 0).float().mean() == pytest.approx(0.25, abs=0.005)
    assert dropped.mean() == pytest.approx(1, abs=0.007)


@pytest.mark.parametrize("change", [{"seed": 8}, {"site": 4}, {"first_sample": 5}])
def test_other_masks_are_independent(change):
    both = kept(BASE) & kept(replace(BASE, **change))
    assert both.float().mean() == pytest.approx(0.75**2, abs=0.006)


@pytest.mark.parametrize("axis", range(4))
def test_neighbours_are_independent(axis):
    mask = kept(BASE)
    assert (mask & mask.roll(1, axis)).float().mean() == pytest.approx(0.75**2, abs=0.006)


@pytest.mark.parametrize("rate", [-0.1, 1, float("nan")])
def test_an_impossible_rate_is_refused(rate):
    with pytest.raises(ValueError, match="dropout rate"):
        replace(BASE, rate=rate)
