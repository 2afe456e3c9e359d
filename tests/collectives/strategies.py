import math

import numpy as np
from hypothesis import strategies as st

from fugaku_llm.collectives.topology import Grid
from fugaku_llm.collectives.torus import Torus

tori = st.one_of(
    st.lists(st.integers(1, 5), min_size=1, max_size=3).map(tuple).map(Torus.plain),
    st.tuples(*(st.integers(1, 3).map(unit.__mul__) for unit in (2, 3, 2))).map(Torus.tofu),
)


@st.composite
def grids(draw, most):
    """Any sides and any number of members on a node, numbered in any order."""
    shape = [draw(st.sampled_from([1, 1, 2, 3]))]
    for later_axes in reversed(range(draw(st.sampled_from([2, 1, 3])))):
        room = most // math.prod(shape) >> later_axes
        if room >= 2:
            shape.insert(0, draw(st.integers(2, room)))
    order = np.random.default_rng(draw(st.integers(0, 99))).permutation(math.prod(shape))
    return Grid(order.reshape(shape))
