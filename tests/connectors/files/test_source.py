import gzip
import os
import re
import signal
import tarfile
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamkit.api import SECOND, Format, StreamkitError, Table, UsageError, hookimpl
from streamkit.config.load import load
from streamkit.connectors.files import source as file_source
from streamkit.connectors.files.listing import list_files
from streamkit.connectors.files.source import FileSource
from streamkit.transform import sorting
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


def test_more_overlapping_files_than_may_be_open_are_sorted(folder, rng, monkeypatch):
    monkeypatch.setattr(sorting, "MOST_OPEN", 2)
    wanted = write_parts(folder, rng, ordered=True)
    assert [(r.time, r.value) for r in read_all(folder.path, "in", time="t", block=2**8).records] == wanted


@pytest.mark.parametrize("room", [1000, 2**20], ids=["on disk", "in memory"])
def test_the_sort_is_stable_and_keeps_rejects(folder, rng, monkeypatch, room):
    monkeypatch.setattr(sorting, "IN_MEMORY", room)
    monkeypatch.setattr(sorting, "_FAN_IN", 3)
    wanted = write_parts(folder, rng, ordered=False)
    folder.write("in/part-99.csv", "v,t\n1,soon\nhot,999\n")
    found = read_all(folder.path, "in", time="t", sort=True)
    assert [(r.time, r.value) for r in found.records[:-1]] == wanted
    assert list(found.faults) == [2] and found.records[-1].line == 3 and "not a number" in found.values[-1].cause


def test_a_file_that_is_decoded_ahead_gives_its_records_and_its_error_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr(file_source, "BLOCK", 256)
    text, threads = b"v\n" + b"".join(b"%d\n" % i for i in range(2000)), threading.active_count()
    assert read(tmp_path, text, block=256).values == list(range(2000))
    with pytest.raises(StreamkitError, match=r"in\.csv:2002: the text is not valid utf-8"):
        read(tmp_path, text + b"\xff\n" + text, block=256)
    np.save(tmp_path / "short.npy", np.zeros(100))
    with pytest.raises(UsageError, match="has 100 rows"):  # This fails while the thread is still decoding.
        read(tmp_path, text, block=256, attach={"w": "short.npy"})
    assert threading.active_count() == threads


def test_folders_globs_and_lists(folder):
    for name in ["a-10.csv", "a-2.csv", "deep/b.csv", "c[1].csv", ".hidden.csv", "_SUCCESS", "a.csv.tmp", "README.md"]:
        folder.write(f"in/{name}", "v\n1\n")

    def names(file):
        return [path.name for path in list_files(pipeline_for(folder.path, file).context())]

    assert names("in") == ["a-2.csv", "a-10.csv", "c[1].csv", "b.csv"]
    assert names("in/*") == ["a-2.csv", "a-10.csv", "c[1].csv"]
    assert names("**/b.csv") == ["b.csv"]
    assert names(["in/c[1].csv", "in/a-10.csv", "in/a*.csv"]) == ["c[1].csv", "a-10.csv", "a-2.csv"]
    with pytest.raises(UsageError, match="no such file"):
        read_all(folder.path, ["in", "out/*.csv"])


def test_a_subfolder_that_cannot_be_listed_is_not_passed_over(folder, monkeypatch):
    for name in ("a.csv", "lost+found/b.csv", "private/c.csv"):
        folder.write(f"in/{name}", "v\n1\n")
    closed, scandir = {"lost+found"}, os.scandir

    def guarded(path):  # File modes do not stop root.
        if Path(path).name in closed:
            raise PermissionError(13, "Permission denied", str(path))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", guarded)
    assert read_all(folder.path, "in").values == [1, 1]
    closed.add("private")
    with pytest.raises(UsageError, match="private: cannot list the folder: Permission denied"):
        read_all(folder.path, "in")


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


class Thrifty(Format):
    """Lines such as `1 2.5`, of which each pair is read into the same list and array."""

    name, suffixes = "thrifty", (".thrifty",)

    def read(self, file, request):
        times, values = [0, 0], np.zeros(2)
        for number, line in enumerate(file):
            times[number % 2], values[number % 2] = map(int, line.split())
            if number % 2:
                yield Table({"t": times, "v": values})


@pytest.mark.parametrize("ahead", [False, True])
def test_a_plugins_format_may_fill_its_lists_and_arrays_again(tmp_path, monkeypatch, ahead):
    registry = registry_of(Recorder)
    registry.add(SimpleNamespace(streamkit_formats=hookimpl(lambda: [Thrifty()])), "thrifty-plugin")
    monkeypatch.setattr(reading, "REGISTRY", registry)
    monkeypatch.setattr(file_source, "BLOCK", 16 if ahead else 2**22)
    found = read(tmp_path, "".join(f"{n} {n}\n" for n in range(40)), "in.thrifty", time="t", block=16)
    assert [record[2:] for record in found.records] == [(n * SECOND, n) for n in range(40)]


def test_the_pipelines_in_the_docs_are_valid(folder, monkeypatch):
    monkeypatch.setenv("REGISTRY_PASSWORD", "s3cret")
    pages = ((ROOT / "docs" / page).read_text() for page in ("input.md", "kafka-messages.md"))
    texts = [re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)[0] for page in pages]
    files, messages = (load(folder.path / folder.write("plant.yaml", text)).source for text in texts)
    assert (files.encoding, messages.kafka.schema_registry.username) == ("cp1252", "plant")


@pytest.mark.parametrize("source", [".", "*.jsonl", "out.jsonl"])
def test_a_source_that_would_take_in_the_sink_is_refused(folder, source):
    folder.jsonl("in.jsonl", [{"v": 1}])
    summaries = {"s": {"type": "max-error", "value": "v", "buckets": 1}}
    pipeline = folder.pipeline(source={"file": source}, summaries=summaries, sink={"file": "out.jsonl"})
    for command in ("check", "run"):
        assert "out.jsonl" in folder.streamkit(command, pipeline, status=2).stderr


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


def test_a_file_whose_name_is_not_utf8_can_have_rejects(folder):
    folder.write("in/a.csv", "v\n")
    folder.write(os.fsdecode(b"in/caf\xe9.csv"), "v\n1\n2\nhot\n")
    folder.streamkit("summarize", "max-error", "in", "--value", "v", "--buckets", 1, "-o", "out.jsonl")
    assert [line["source"] for line in folder.lines("out.rejected.jsonl")] == [{"file": "in/caf\\xe9.csv", "line": 4}]


@pytest.mark.parametrize("compression", ["", "gz"])
def test_a_tar_archive_is_not_taken_for_its_first_file(folder, compression):
    with tarfile.open(folder.path / "in.tar", f"w:{compression}") as archive:
        archive.add(folder.path / folder.write("a.csv", "t,v\n1,2\n"))
    with pytest.raises(UsageError, match="a tar archive; unpack it"):
        read_all(folder.path, "in.tar")


def test_parquet_as_pandas_partitions_it(tmp_path):
    keys = ["a/b", "007", None, "007"]
    pq.write_to_dataset(pa.table({"k": keys, "v": [1, 2, 3, 4]}), tmp_path / "in", partition_cols=["k"])
    found = read_all(tmp_path, "in", key="k")
    assert sorted((record.value, record.key) for record in found.records) == [(1, "a/b"), (2, "007"), (4, "007")]
    assert "needs a key" in found.faults[1]


def test_whole_numbers_that_were_saved_as_floats_are_keys_in_digits(tmp_path):
    pq.write_table(pa.table({"k": [12345678901.0, float("nan"), 1.5, None], "v": [1] * 4}), tmp_path / "in.parquet")
    found = read_all(tmp_path, "in.parquet", key="k")
    assert ([record.key for record in found.records], list(found.faults)) == (["12345678901", "1.5"], [2, 4])


def test_a_period_of_pandas_is_not_taken_for_an_epoch_number(tmp_path):
    period = pa.field("t", pa.int64(), metadata={"ARROW:extension:name": "pandas.period"})
    period = period.with_metadata({**period.metadata, b"ARROW:extension:metadata": b'{"freq": "M"}'})
    pq.write_table(pa.table([[648], [1]], pa.schema([period, ("v", pa.int64())])), tmp_path / "in.parquet")
    with pytest.raises(UsageError, match="to_timestamp"):
        read_all(tmp_path, "in.parquet", time="t")


@pytest.mark.parametrize("flags", [[], ["--time", "v"]])
def test_ctrl_c_ends_a_run_that_waits_for_a_pipe(folder, flags):
    os.mkfifo(folder.path / "pipe")
    folder.write("out.csv", "earlier")
    process = folder.start("summarize", "max-error", "pipe", "--value", "v", "--buckets", 1, "-o", "out.csv", *flags)
    with (folder.path / "pipe").open("wb", buffering=0) as pipe:
        pipe.write(b"v\n" + b"1\n" * 100_000)
        process.send_signal(signal.SIGINT)
        assert (process.wait(30), folder.log(process)) == (130, "")
    assert (folder.path / "out.csv").read_text() == "earlier" and not list(folder.path.glob(".*.tmp"))


def test_a_pipe_is_not_read_again_from_its_middle(tmp_path):
    reading_end, writing_end = os.pipe()
    with os.fdopen(writing_end, "wb") as pipe:
        pipe.write(b'{"v": 1}\n')
    with os.fdopen(reading_end), FileSource(pipeline_for(tmp_path, f"/dev/fd/{reading_end}").context()) as source:
        assert reading.found_in(source.batches(sort=False)).values == [1]
        with pytest.raises(StreamkitError, match="cannot be read again"):
            next(source.batches(sort=False))
