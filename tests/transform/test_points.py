"""Points under a glob, packed and attached vectors, scale, and records that are carried or given back whole."""

import base64
import datetime
import json

import numpy as np
import pyarrow as pa
import pytest

import streamkit
from streamkit.api import Read, UsageError
from streamkit.connectors.files.source import FileSource
from streamkit.transform.scaling import spreads
from tests.formats.reading import POINTS, pipeline_for, read, read_all
from tests.transform.reading import batches_of, saved

ALL = ["jsonl", "parquet", "csv"]


def points(point, **others):
    return {"s": {"type": "points", "point": point, **others}}


@pytest.mark.parametrize("suffix", ALL)
def test_a_glob_gives_the_coordinates_in_the_first_files_order(tmp_path, suffix):
    first = saved(tmp_path, [{"e2": 1, "epoch": 0, "e1": 2}, {"e2": 3, "epoch": 1, "e1": None}], suffix, "a")
    second = saved(tmp_path, [{"e1": 5, "e2": 4.5, "epoch": 2}], suffix, "b")
    assert read_all(tmp_path, [first, second], time="epoch", summaries=points("e*")).values == [[1, 2], None, [4.5, 5]]


def test_a_glob_of_coordinates_must_match_the_same_fields_everywhere(tmp_path):
    files = [saved(tmp_path, [dict.fromkeys(names, 1)], "parquet", names[-1]) for names in (["e1", "e2"], ["e1", "e3"])]
    with pytest.raises(UsageError, match="other fields than in an earlier file, such as 'e2'"):
        read_all(tmp_path, files, summaries=points("e*"))
    with pytest.raises(UsageError, match=r"no field 'x\*'"):
        read_all(tmp_path, files, summaries=points("x*"))


@pytest.mark.parametrize("form", ["list", "binary", "base64"])
def test_float32_stays_float32_only_for_a_type_that_asks(tmp_path, rng, form):
    vectors = rng.normal(size=(3, 5)).astype(np.float32)
    cells = {"list": list(vectors), "binary": [each.tobytes() for each in vectors]}.get(form)
    cells = cells or [base64.b64encode(each).decode() for each in vectors]
    file = saved(tmp_path, pa.table({"v": [*cells, None]}), "parquet")
    ((batch, columns),) = batches_of(tmp_path, file, {"point": "v"})
    narrow = batch.column(Read("point", "vector", ("v",), float32=True))
    assert (narrow.values.dtype, columns["data"].values.dtype) == (np.float32, np.float64)
    assert narrow.lengths.tolist() == [5, 5, 5, 0] and np.array_equal(columns["data"].values, vectors.ravel())


def test_what_is_no_vector_is_named(tmp_path):
    cells = ["AACAPw==", "12345678", "[1,5; 2,5]", "AADAfw==", "words", "(8,[0,1],[1.0,2.0])", "[1; x]"]
    found = read(tmp_path, "k\tv\n" + "".join(f"a\t{cell}\n" for cell in cells), decimal=",", summaries=POINTS).values
    assert found[:3] == [[1], [12345678], [1.5, 2.5]]
    assert all(
        word in bad.cause for word, bad in zip(["finite", "base64", "sparse", "not a number"], found[3:], strict=True)
    )


def test_attached_rows_follow_the_records_through_files_and_a_sort(tmp_path):
    np.save(tmp_path / "v.npy", np.arange(8, dtype=np.float16).reshape(4, 2))
    (tmp_path / "a.jsonl").write_text('{"t": 3}\n\n{"t": \n{"t": 1}\n')
    files, settings = ["a.jsonl", saved(tmp_path, [{"t": 2}], "csv", "b")], {"attach": {"v": "v.npy"}, "time": "t"}
    assert read_all(tmp_path, files, summaries=POINTS, **settings).values == [[4, 5], [6, 7], [0, 1]]
    for files, count in ((["a.jsonl"], "3"), (["a.jsonl", saved(tmp_path, [{"t": 2}] * 2, "csv", "b")], "more")):
        with pytest.raises(UsageError, match=f"has 4 rows, and the source has {count} records"):
            read_all(tmp_path, files, summaries=POINTS, **settings)


def test_an_attached_pickle_is_refused(tmp_path):
    np.save(tmp_path / "v.npy", np.array([{}], object))
    with pytest.raises(UsageError, match="must be a whole array"):
        read_all(tmp_path, saved(tmp_path, [{"t": 2}], "csv"), summaries=POINTS, attach={"v": "v.npy"})


RECORDS = [
    {"v": [1.5, 2], "text": 'a "b"\né', "n": 2**60, "in": {"tags": ["x", None], "on": True}},
    {"v": [3, 4], "text": None, "n": 7, "in": None},
]


@pytest.mark.parametrize("suffix", ALL[:2])
@pytest.mark.parametrize("carry", ["*", ["n", "text", "in"]])
def test_carried_fields_come_as_they_were(tmp_path, suffix, carry):
    ((_, columns),) = batches_of(tmp_path, saved(tmp_path, RECORDS, suffix), {"point": "v", "carry": carry})
    wanted = [{name: value for name, value in record.items() if carry == "*" or name in carry} for record in RECORDS]
    assert [json.loads(columns["record"].names[code]) for code in columns["record"].codes] == wanted


def test_what_json_lacks_is_carried_as_text_or_null(tmp_path):
    at = datetime.datetime(2026, 3, 1, 12, tzinfo=datetime.UTC)
    file = saved(tmp_path, [{"v": 1, "at": at, "x": np.nan, "raw": b"\xff"}], "parquet")
    (text,) = batches_of(tmp_path, file, {"point": "v", "carry": "*"})[0][1]["record"].names
    assert json.loads(text) == {"v": 1, "at": "2026-03-01T12:00:00.000000Z", "x": None, "raw": "/w=="}


@pytest.mark.parametrize("suffix", ALL[:2])
def test_originals_keep_their_columns_beside_the_batch(tmp_path, suffix):
    file = saved(tmp_path, RECORDS[::-1], suffix)
    with FileSource(pipeline_for(tmp_path, file, POINTS, key="text").context()) as source:
        (part,) = source.originals()
    assert (part.table.to_pylist(), part.rows.tolist(), len(part.batch.rejected)) == (RECORDS[::-1], [1], 1)
    if suffix == "jsonl":
        assert part.json_lines.to_pylist() == (tmp_path / file).read_text().splitlines()
    else:
        assert part.json_lines is None


def test_scale_divides_each_coordinate(tmp_path):
    file = saved(tmp_path, [{"v": v} for v in ([10, 1], [1, 2, 3], [1, 1e308], None)], "jsonl")
    data = batches_of(tmp_path, file, {"point": "v", "scale": [5, 0.1]})[0][1]["data"]
    assert (data.values.tolist(), data.lengths.tolist()) == ([2, 10], [2, 0, 0, 0])
    assert [rows.tolist() for rows in data.invalid.values()] == [[1], [2]]
    stream = streamkit.summarizer("k-center", k=1, scale=[5, 0.1])
    stream.update([[10, 1]])
    assert stream.summary().result["centers"][0]["point"] == [2, 10]


def test_spreads_are_robust(rng):
    sample = np.c_[rng.normal(0, 50, 9999), np.arange(9999) < 999, np.full(9999, 0.1)]
    sample[:20, 0] = 1e9
    assert spreads(sample) == pytest.approx([50, 0.3, 1], rel=0.05)


def test_auto_scale_is_stated_and_verified(folder, rng):
    file = saved(folder.path, pa.table({"a": rng.normal(0, 50, 3000), "b": rng.normal(0, 0.1, 3000)}), "csv")
    summaries = {"s": {"type": "k-center", "point": ["a", "b"], "k": 3, "scale": "auto"}}
    pipeline = folder.pipeline(source={"file": file}, summaries=summaries, sink={"file": "out.jsonl"})
    folder.streamkit("run", pipeline)
    (line,) = folder.lines("out.jsonl")
    assert line["settings"]["scale"] == pytest.approx([50, 0.1], rel=0.1) and line["certificate"]["error"] < 5
    folder.streamkit("verify", pipeline)
    assert "auto needs finished files" in folder.streamkit("run", pipeline, "--drain", status=2).stderr


@pytest.mark.parametrize(("scale", "stated"), [("auto", [1.48]), ("2", [2])])
def test_scale_as_a_flag_on_standard_input(folder, scale, stated):
    done = folder.streamkit(
        "summarize", "k-center", "-", "--point", "x", "--k", 1, "--scale", scale, stdin="x\n0\n2\n4\n"
    )
    assert json.loads(done.stdout)["settings"]["scale"] == stated
