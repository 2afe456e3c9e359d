"""The race against the library's collectives, with contenders whose speed the test decides."""

import math
from unittest.mock import Mock

import torch

from fugaku_llm.collectives.contest import Contest


def test_a_call_goes_to_the_winner_at_the_nearest_size_and_else_to_ours():
    ours, library = Mock(), Mock()
    contest = Contest(ours, library, member=0, size=2)
    contest.award("all_reduce", 16, to_library=True)
    contest.award("all_reduce", 1 << 20, to_library=False)
    for length in (1, 4000, 5000, 1 << 21):
        contest.all_reduce(torch.empty(length), "SUM")
    contest.all_gather(torch.empty(2), torch.empty(1))
    lengths = [[len(call.args[0]) for call in c.all_reduce.mock_calls] for c in (library, ours)]
    assert lengths == [[1, 4000], [5000, 1 << 21]]
    assert ours.all_gather.called and not library.all_gather.called


def test_a_library_that_leaves_members_with_different_bits_never_wins():
    def with_a_peer(difference):
        def all_reduce(flat, operation):
            if operation == "MAX":
                flat.copy_(torch.maximum(flat, flat + torch.tensor([difference, -difference])))

        return Contest(Mock(all_reduce=all_reduce), Mock(), member=0, size=2)

    assert math.isfinite(with_a_peer(0).time("all_reduce", 10)[1])
    assert with_a_peer(1).time("all_reduce", 10)[1] == math.inf
