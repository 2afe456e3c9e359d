from collections import Counter
from fractions import Fraction

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fugaku_llm.shards.order import Blend, permute, window_start

weights = st.lists(st.integers(1, 10**6), min_size=1, max_size=40)


def shares_for(weights):
    return [Fraction(weight, sum(weights)) for weight in weights]


@given(weights, st.sampled_from([0, 10**8, 10**15]))
def test_each_source_is_drawn_in_order_and_stays_near_its_share(weights, first):
    shares = shares_for(weights)
    blend = Blend(shares)
    taken = [blend.taken(source, first) for source in range(len(shares))]
    assert sum(taken) == first
    halvings = (len(shares) - 1).bit_length()
    for position in range(first, first + 100):
        source, draw = blend.locate(position)
        assert draw == taken[source]
        # A source is furthest behind just before its turn, and furthest ahead just after.
        assert shares[source] * position - taken[source] <= halvings / 2
        taken[source] += 1
        assert taken[source] - shares[source] * (position + 1) <= halvings / 2
    assert taken == [blend.taken(source, first + 100) for source in range(len(shares))]


@given(st.integers(1, 300), st.text(max_size=5))
def test_a_permutation_is_one(size, key):
    assert sorted(permute(number, size, key) for number in range(size)) == list(range(size))


def test_permutations_look_random():
    order = np.array([permute(number, 3000, "key") for number in range(3000)])
    assert abs(np.corrcoef(order, np.arange(3000))[0, 1]) < 0.06
    assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 0.06
    seen = Counter(tuple(permute(n, 3, str(key)) for n in range(3)) for key in range(600))
    assert len(seen) == 6
    assert min(seen.values()) > 70


@given(st.integers(1, 400), st.integers(1, 50))
def test_epochs_cover_the_stream_in_turn_with_nothing_dropped(tokens, context):
    for epochs in (1, 2, 3):
        draws = -(-epochs * tokens // context)
        starts = [window_start(draw, tokens, context, "key") for draw in range(draws)]
        assert sorted(starts) == list(range(0, draws * context, context))


def test_each_epoch_has_its_own_order():
    starts = [window_start(draw, 1000, 10, "key") % 1000 for draw in range(200)]
    assert sorted(starts[:100]) == sorted(starts[100:])
    assert starts[:100] != starts[100:]


def test_the_order_never_changes_between_releases():
    """A run that resumes after an upgrade must go on with the same samples."""
    blend = Blend(shares_for([5, 3, 2]))
    assert [blend.locate(position)[0] for position in range(10)] == [0, 1, 0, 2, 0, 1, 0, 2, 0, 1]
    assert [window_start(draw, 4 * 10**11, 2048, "1/0") for draw in (0, 1, 10**9)] == [
        369436649472,
        115229986816,
        2081210824704,
    ]
