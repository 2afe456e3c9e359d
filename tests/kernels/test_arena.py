import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fugaku_llm.kernels import arena
from fugaku_llm.kernels.arena import Arena


def test_memory_is_reused_only_after_its_last_view_dies():
    pool = Arena()
    first = pool.empty(200, 300)
    address, view = first.data_ptr(), first[5].detach()
    del first
    second = pool.empty(200, 300)
    assert second.data_ptr() != address
    del view
    assert pool.empty(300, 200).data_ptr() == address


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 90_000)), max_size=40))
def test_live_tensors_never_overlap_and_gaps_merge(requests):
    pool, live = Arena(), {}
    start = pool.empty(20_000).data_ptr()
    for slot, size in requests:
        live[slot] = pool.empty(size).fill_(slot)
    assert all((tensor == slot).all() for slot, tensor in live.items())
    live.clear()
    assert pool.empty(5_000_000).data_ptr() == start


def test_a_request_may_exceed_a_region(monkeypatch):
    monkeypatch.setattr(arena, "_REGION", 1 << 17)
    pool = Arena()
    tensors = [pool.empty(size).fill_(size) for size in (20_000, 70_000, 20_000, 32_768)]
    assert all(torch.all(tensor == len(tensor)) for tensor in tensors)
