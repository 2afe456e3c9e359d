from itertools import combinations, pairwise

from hypothesis import given
from hypothesis import strategies as st

from fugaku_llm.model import matrix
from fugaku_llm.model.gpt2 import GPT2

FUGAKU = GPT2(layers=40, hidden=5184, heads=36, context=2048, vocab_size=48586)


def test_the_original_models_size():
    padded = FUGAKU.model_copy(update={"vocab_size": matrix.padded(FUGAKU.vocab_size, tensor=6)})
    assert (padded.vocab_size, padded.parameters) == (49_152, 13_167_577_728)


@given(st.integers(1, 4), st.integers(0, 5), st.integers(300, 9000), st.sets(st.integers(0, 3)))
def test_no_other_split_has_a_faster_slowest_stage(stages, spare, vocab_size, recomputing):
    model = GPT2(layers=stages + spare, hidden=96, heads=1, context=8, vocab_size=vocab_size)

    def slowest(blocks):
        costs = [
            count * model.block_flop_per_token * (4 if stage in recomputing else 3)
            for stage, count in enumerate(blocks)
        ]
        return max(*costs[:-1], costs[-1] + 3 * model.head_flop_per_token, 0)

    splits = [
        [b - a for a, b in pairwise((0, *cuts, model.layers))]
        for cuts in combinations(range(1, model.layers + 1), stages - 1)
    ]
    chosen = model.blocks_per_stage(stages, recomputing)
    assert chosen in splits
    assert slowest(chosen) == min(map(slowest, splits))
