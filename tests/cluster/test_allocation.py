import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fugaku_llm.cluster.allocation import allocate, allocate_training
from fugaku_llm.cluster.machine import GIB, load_machine
from fugaku_llm.config.load import load_settings
from fugaku_llm.config.parallel import ParallelSettings
from fugaku_llm.config.site import SiteSettings
from fugaku_llm.config.train import TrainSettings
from fugaku_llm.errors import UserError

FUGAKU = load_machine(SiteSettings())


@given(st.one_of(st.integers(1, 400), st.integers(1, 12_000)))
def test_any_count_gets_a_shape_that_the_guide_allows(nodes):
    found = allocate(FUGAKU, nodes)
    assert nodes <= found.nodes <= 1.25 * nodes
    name, most, unit = ("small", 384, (2, 3, 2)) if nodes <= 384 else ("large", 12_288, (2, 3, 8))
    assert found.queue.name == name and found.nodes <= most
    if found.shape or name == "large":
        assert math.prod(found.shape) == found.nodes
        assert all(side % step == 0 for side, step in zip(found.shape, unit, strict=True))


@pytest.mark.parametrize(
    ("gib", "hours", "queue"), [(23, 72, "small"), (60, 3, "mem1"), (60, 4, "mem2")]
)
def test_a_job_goes_where_its_memory_and_hours_fit(gib, hours, queue):
    assert allocate(FUGAKU, memory_bytes=gib * GIB, hours=hours).queue.name == queue


@pytest.mark.parametrize(
    ("site", "data", "threads", "message"),
    [
        ({}, 2, 49, "train.threads: 49 is more than the 48 cores"),
        ({"hours": 25}, 385, 48, "25 hours, and the queue large allows 24"),
        ({"queue": "small"}, 385, 48, "385 nodes, and on Fugaku small takes 1 to 384"),
        ({}, 100_000, 48, "needs 100,000 nodes"),
    ],
)
def test_training_that_fits_no_queue_is_refused(site, data, threads, message):
    with pytest.raises(UserError, match=message):
        allocate_training(
            FUGAKU,
            SiteSettings(**site),
            ParallelSettings(data=data),
            TrainSettings(threads=threads),
        )


def test_another_site_is_another_table(tmp_path):
    table = tmp_path / "other.yaml"
    text = "name: Other\nnodes: {compute: {cores: 8, memory_gib: 16}}\nqueues:\n"
    table.write_text(text + "  - {name: regular, max_nodes: 64, hours: 48}\n")
    site = SiteSettings(machine=str(table))
    found = allocate_training(
        load_machine(site), site, ParallelSettings(data=12), TrainSettings(threads=4)
    )
    assert (found.queue.name, found.node_option, found.seconds) == ("regular", "6", 48 * 3600)
    table.write_text(text + "  - {name: regular, huors: 48}\n")
    with pytest.raises(UserError, match=r"other.yaml: queues\[0\].huors: .*'hours'"):
        load_machine(site)


@pytest.mark.parametrize("value", ["a b", "a'b", 'a"b', "$USER", "a\n#PJM -X", "a,b", "-X"])
@pytest.mark.parametrize("key", ["group", "queue", "volumes"])
def test_what_a_directive_cannot_carry_is_refused_by_name(key, value):
    with pytest.raises(UserError, match=f"site.{key}.* cannot be passed to a scheduler"):
        load_settings(overrides={"site": {key: [value] if key == "volumes" else value}})
