import argparse
import json
from itertools import islice

import pytest

from fugaku_llm.bench import data
from fugaku_llm.bench.data.text import SPOILERS, english_pages
from fugaku_llm.corpus.document import Document
from fugaku_llm.corpus.stages.quality import quality
from fugaku_llm.errors import UserError


def bench():
    pytest.importorskip("datatrove")
    parser = argparse.ArgumentParser()
    data.add_arguments(parser)
    return json.loads(data.run(parser.parse_args(["--megabytes=0.2", "--repeats=1"])).as_json())


def test_both_sides_drop_the_planted_pages_and_no_other(workdir):
    rows = {(row["work"], row["by"]): row for row in bench()["rows"]}
    for work in ("quality", "near_dedup", "clean"):
        assert rows[work, "fugaku-llm"]["kept"] == rows[work, "datatrove"]["kept"] > 30
    assert list(workdir.iterdir()) == []


@pytest.mark.parametrize("stage", ["quality", "near_dedup"])
def test_a_side_that_skips_a_stage_stops_the_benchmark(workdir, monkeypatch, stage):
    clean = data._clean
    monkeypatch.setattr(data, "_clean", lambda file, *stages: clean(file, *{*stages} - {stage}))
    with pytest.raises(UserError, match=f"fugaku-llm's {stage} kept [1-9]"):
        bench()


def test_every_rule_has_its_planted_page():
    spoilt = (text for text, number in english_pages(0) if number is None)
    documents, reasons = (Document("", text) for text in islice(spoilt, len(SPOILERS))), []
    assert not list(quality(documents, on_drop=lambda _, why: reasons.append(why), rules="en"))
    assert reasons == list(SPOILERS)
