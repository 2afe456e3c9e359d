import pytest

from fugaku_llm.errors import UserError
from fugaku_llm.model.families import architecture_of
from fugaku_llm.model.gpt2 import GPT2

RELEASED = {"layers": 1, "hidden": 8, "heads": 2, "context": 4, "vocab_size": 300}


def test_gpt2s_record_is_the_released_one():
    assert architecture_of(RELEASED) == GPT2(**RELEASED)
    assert GPT2(**RELEASED).model_dump() == RELEASED


def test_a_later_releases_family_is_refused_by_name():
    with pytest.raises(UserError, match=r"no model family 'mamba'\. Upgrade"):
        architecture_of(RELEASED | {"family": "mamba"})
