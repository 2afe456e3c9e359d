import argparse
import json

import pytest

from fugaku_llm.bench import data


def test_both_sides_do_the_same_work_and_the_ratios_follow_from_the_rows(workdir):
    pytest.importorskip("datatrove")
    parser = argparse.ArgumentParser()
    data.add_arguments(parser)
    result = json.loads(data.run(parser.parse_args(["--megabytes=0.2", "--repeats=1"])).as_json())
    for work, ratio in (("clean", result["speedup"]), ("shard", result["sharding_ratio"])):
        ours, *peers = [row for row in result["rows"] if row["work"] == work]
        assert peers[0]["kept"] == ours["kept"] > 0
        fastest = min(peer["seconds"] for peer in peers)
        assert ratio == pytest.approx(fastest / ours["seconds"], rel=0.01)
    assert list(workdir.iterdir()) == []
