import gzip
import re
from types import SimpleNamespace

import pyarrow as pa
import pytest

from streamkit.api import SECOND, Format, StreamkitError, Table, UsageError, hookimpl
from streamkit.config.load import load
from streamkit.topics.files import interleave, list_files, sorting
from tests.engine.recording import Recorder, registry_of
from tests.folder import ROOT
from tests.formats import reading
from tests.formats.reading import pipeline_for, read, read_all

PACKERS = {"gz": gzip.compress, "zst": lambda data: pa.compress(data, "zstd", asbytes=True)}


def write_parts(folder, rng, *, ordered):
    """Files of two formats that overlap in time. Gives the times and values as a stable sort orders them."""
    records = []
    for part in range(12):
        times = rng.integers(40, size=rng.integers(0, 200)) + rng.integers(100)
        mine = [(int(time), len(records) + i) for i, time in enumerate(sorted(times) if ordered else times)]
        if part % 2:
            folder.jsonl(f"in/part-{part}.jsonl", [{"t": time, "v": value} for time, value in mine])
        else:
            folder.write(f"in/part-{part}.csv", "v,t\n" + "".join(f"{value},{time}\n" for time, value in mine))
        records += mine
    return [(time * SECOND, value) for time, value in sorted(records)]


@pytest.mark.parametrize("block", [2**12, 2**22])
def test_files_in_order_are_merged_by_time(folder, rng, block):
    wanted = write_parts(folder, rng, ordered=True)
    assert [(r.time, r.value) for r in read_all(folder.path, "in", time="t", block=block).records] == wanted


def test_more_overlapping_files_than_may_be_open_lose_nothing(folder, rng, monkeypatch):
    monkeypatch.setattr(interleave, "_MOST_OPEN", 2)
    wanted = write_parts(folder, rng, ordered=True)
    assert sorted((r.time, r.value) for r in read_all(folder.path, "in", time="t").records) == wanted


@pytest.mark.parametrize("room", [1000, 2**20], ids=["on disk", "in memory"])
def test_the_sort_is_stable_and_keeps_rejects(folder, rng, monkeypatch, room):
    monkeypatch.setattr(sorting, "IN_MEMORY", room)
    wanted = write_parts(folder, rng, ordered=False)
    folder.write("in/part-99.csv", "v,t\n1,soon\nhot,999\n")
    found = read_all(folder.path, "in", time="t", sort=True)
    assert [(r.time, r.value) for r in found.records[:-1]] == wanted
    assert list(found.faults) == [2] and found.records[-1].line == 3 and "not a number" in found.values[-1].cause


def test_folders_globs_and_lists(folder):
    for name in ["a-10.csv", "a-2.csv", "deep/b.csv", "c[1].csv", ".hidden.csv", "_SUCCESS", "a.csv.tmp", "README.md"]:
        folder.write(f"in/{name}", "v\n1\n")

    def names(file):
        return [path.name for path in list_files(pipeline_for(folder.path, file))]

    assert names("in") == ["a-2.csv", "a-10.csv", "c[1].csv", "b.csv"]
    assert names("in/*") == ["a-2.csv", "a-10.csv", "c[1].csv"]
    assert names("**/b.csv") == ["b.csv"]
    assert names(["in/c[1].csv", "in/a-10.csv", "in/a*.csv"]) == ["c[1].csv", "a-10.csv", "a-2.csv"]
    with pytest.raises(UsageError, match="no such file"):
        read_all(folder.path, ["in", "out/*.csv"])


class Pairs(Format):
    """Lines such as `t=1 v=2`."""

    name, suffixes = "pairs", (".pairs",)

    def read(self, file, request):
        records = [dict(pair.split("=") for pair in line.decode().split()) for line in file]
        yield Table({field: [record.get(field) for record in records] for field in request.fields})


def test_a_plugins_format_gets_unpacking_and_conversion_and_is_blamed_for_its_faults(tmp_path, monkeypatch):
    registry = registry_of(Recorder)
    registry.add(SimpleNamespace(streamkit_formats=hookimpl(lambda: [Pairs()])), "pairs-plugin")
    monkeypatch.setattr(reading, "REGISTRY", registry)
    found = read(tmp_path, gzip.compress(b"t=1 v=2.5\nt=2\nt=soon v=1\n"), "in.pairs.gz", time="t")
    assert found.records == [(1, None, SECOND, 2.5), (2, None, 2 * SECOND, None)]
    assert [(line["source"]["line"], line["record"]) for line in found.rejected] == [(3, '{"v": "1", "t": "soon"}')]
    with pytest.raises(StreamkitError, match="the format pairs failed: ValueError"):
        read(tmp_path, "t=1=2", "in.pairs")


def test_the_pipelines_in_the_docs_are_valid(folder, monkeypatch):
    monkeypatch.setenv("REGISTRY_PASSWORD", "s3cret")
    texts = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/input.md").read_text(), re.DOTALL)
    files, messages = (load(folder.path / folder.write("plant.yaml", text)).source for text in texts)
    assert (files.encoding, messages.kafka.schema_registry.username) == ("cp1252", "plant")


@pytest.mark.parametrize("source", [".", "*.jsonl", "out.jsonl"])
def test_a_source_that_would_take_in_the_sink_is_refused(folder, source):
    folder.jsonl("in.jsonl", [{"v": 1}])
    summaries = {"s": {"type": "max-error", "value": "v", "buckets": 1}}
    pipeline = folder.pipeline(source={"file": source}, summaries=summaries, sink={"file": "out.jsonl"})
    assert "out.jsonl" in folder.streamkit("run", pipeline, status=2).stderr


@pytest.mark.parametrize("suffix", PACKERS)
def test_an_archive_is_read_whole_or_fails(tmp_path, suffix):
    first, second = (PACKERS[suffix](text) for text in (b"v\n1\n", b"".join(b"%d\n" % i for i in range(30))))
    assert read(tmp_path, first + second, f"in.csv.{suffix}").values == [1, *range(30)]
    for cut in range(1, len(second)):
        with pytest.raises(StreamkitError, match="cut off or damaged"):
            read(tmp_path, first + second[:cut], f"in.csv.{suffix}")


@pytest.mark.parametrize("text", ["t;v\n3;1,5\n1;0\n2;0\n", '{"t":3,"v":1.5}\n{"t":1,"v":0}\n{"t":2,"v":0}\n'])
def test_standard_input_is_sniffed_and_can_be_sorted(folder, text):
    flags = ["--value", "v", "--buckets", 2, "--time", "t", "--flat", "-o", "out.jsonl"]
    folder.streamkit("summarize", "max-error", "-", *flags, stdin=text)
    assert [(row["last"], row["value"]) for row in folder.lines("out.jsonl")] == [(1, 0), (2, 1.5)]
