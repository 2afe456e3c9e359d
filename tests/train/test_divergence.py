import math

import pytest

from fugaku_llm.train.divergence import rise

UNIFORM = math.log(8192)


@pytest.mark.parametrize(
    ("first", "recent", "diverged"),
    [
        (UNIFORM, [160], True),
        (UNIFORM, [1.06 * UNIFORM], True),
        (UNIFORM, [1.04 * UNIFORM], False),
        (UNIFORM, [4, 13], False),
        # From trained weights: a harder batch, a model that has lost all, and worse than guessing.
        (0.8, [3], False),
        (2.5, [7], True),
        (6, [10], True),
    ],
)
def test_only_a_rise_that_no_text_explains_counts(first, recent, diverged):
    assert bool(rise(first, recent, 8192)) == diverged
