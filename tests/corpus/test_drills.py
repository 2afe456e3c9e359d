"""Long runs of `snakemake shards`. With `pytest -s` they print their figures."""

import json
import re
import resource
import shutil
import subprocess
import time
from collections import Counter
from contextlib import chdir, suppress
from pathlib import Path

import psutil
import pytest

from fugaku_llm.bench.data.text import japanese_pages
from tests.corpus.workflow import command, configured, corpus, snakemake

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("workdir")]

STAGES = ["normalize", "language", "quality", "pii", "dedup", "near_dedup"]


def test_published_corpora_go_through_as_they_are(real_data):
    def published(name, path, language, **keys):
        return {"name": name, "path": str(real_data / path), "language": language, **keys}

    sources = [
        published("aozora", "ja/aozora", "ja", format="aozora"),
        published("jsquad", "ja/jsquad", "ja", text_field="data.paragraphs.context"),
        published("gutenberg", "en/gutenberg", "en", format="gutenberg"),
        published("wikitext", "en/wikitext-2", "en"),
        published("gsm8k", "math/gsm8k", "math", text_field=["question", "answer"]),
        published("web", "web", "ja"),
    ]
    tests = [str(real_data / path) for path in ("math/gsm8k/test.jsonl", "eval/*/valid*.json")]
    stages = [*STAGES, {"use": "decontaminate", "paths": tests}]
    print(snakemake("shards", *configured(sources=sources, stages=stages)))

    leftovers = re.compile(
        "[\ufffd\ufeff]|[一-龠]《[ぁ-ん]+》|［＃|^底本：|青空文庫作成|(?i:project gutenberg)",
        re.MULTILINE,
    )
    assert [(row["id"], m[0]) for row in corpus() if (m := leftovers.search(row["text"]))] == []
    books = [row["id"] for name in ("aozora", "gutenberg") for row in corpus(name)]
    for editions in ("000148/799_", "000148/759_", "1342"):
        assert sum(name.startswith(editions) for name in books) == 1
    assert len(corpus("gutenberg")) == 8 and len(corpus("gutenberg", "valid")) == 1
    assert not any(row["id"].startswith("test") for row in corpus("gsm8k"))
    assert len(corpus("gsm8k")) > 0.9 * 7473
    assert not any("whirlwind" in row["id"] for row in corpus("web"))
    aozora = json.loads(Path("results/mine/cleaning/aozora.json").read_text("utf-8"))["stages"]
    assert (
        aozora[3]["stage"] == "quality" and aozora[3]["bytes_out"] > 0.99 * aozora[0]["bytes_out"]
    )
    held, trained = ({row["text"] for row in corpus(split=split)} for split in ("valid", "train"))
    assert not held & trained
    sharded = {file.parent.name for file in Path("results/mine").glob("shards/*/*.idx")}
    assert sharded == {source["name"] for source in sources}


def measure(megabytes):
    """CPU seconds of the whole run, and the peak resident MB of each kind of job."""
    with Path("text.jsonl").open("w", encoding="utf-8") as file:
        size = 0
        for text, _ in japanese_pages(seed=0):
            file.write(json.dumps({"text": text}, ensure_ascii=False) + "\n")
            if (size := size + len(text.encode())) >= megabytes * 1e6:
                break
    sources = [{"name": "text", "path": "text.jsonl", "language": "ja"}]
    arguments = command("shards", *configured(sources=sources, stages=STAGES))
    peaks, before = Counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    started = time.monotonic()
    with subprocess.Popen(arguments, stderr=subprocess.DEVNULL) as run:
        while run.poll() is None:
            with suppress(psutil.Error, OSError):
                for job in psutil.Process(run.pid).children(recursive=True):
                    script = re.search(r"^fugaku-llm: (\w+)\.py", " ".join(job.cmdline()))
                    peak = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{job.pid}/status").read_text())
                    if script and peak:
                        peaks[script[1]] = max(peaks[script[1]], int(peak[1]) // 1024)
            time.sleep(0.1)
    assert run.returncode == 0, "see .snakemake/log"
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    facts = json.loads(Path("results/mine/cleaning/text.json").read_text("utf-8"))
    assert facts["train"]["bytes"] > 0.9 * size
    wall = time.monotonic() - started
    print(f"{megabytes} MB: {seconds:.0f} CPU s, {wall:.0f} s in all, peak MB {dict(peaks)}")
    return seconds, peaks


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs Linux's /proc")
def test_ten_times_the_text_takes_no_more_memory():
    results = []
    for megabytes in (40, 400):
        folder = Path(str(megabytes))
        folder.mkdir()
        with chdir(folder):
            results.append(measure(megabytes))
        shutil.rmtree(folder)
    (seconds, peaks), (more_seconds, more_peaks) = results
    print(f"CPU time grew {more_seconds / seconds:.1f} times")
    assert {"clean_part", "find_duplicates", "split_part", "shard_part"} <= peaks.keys()
    assert {job: peak for job, peak in more_peaks.items() if peak > 1.5 * peaks[job]} == {}
