import json

import msgspec
import numpy as np
import pytest

from streamkit.api import OutputRecord, StreamkitError, UsageError
from streamkit.registry import installed
from streamkit.results import merging
from streamkit_histograms.max_error import MaxError
from tests.folder import Folder

SUMMARIES = {
    "shape": {"type": "max-error", "value": "x", "buckets": 4, "overrides": {"b": {"buckets": 2}}},
    "squares": {"type": "v-optimal", "value": "x", "buckets": 4},
    "cover": {"type": "k-center", "point": ["x", "y"], "k": 3},
    "typical": {"type": "k-median", "point": ["x", "y"], "k": 3, "where": {"y": {"min": 0}}},
    "lines": {"type": "segments", "value": "x", "tolerance": 3, "shape": "linear"},
}
CERTIFIED = ["shape", "squares", "cover", "typical"]


@pytest.fixture(scope="module")
def hours(tmp_path_factory):
    """A folder in which a newest-first file of three hours and two keys has been summarized."""
    folder, rng = Folder(tmp_path_factory.mktemp("hours")), np.random.default_rng(1)
    walk = rng.normal(size=1080).cumsum().tolist()
    records = [{"k": "ab"[i % 2], "t": 10 * i, "x": x, "y": rng.normal() + 1} for i, x in enumerate(walk)]
    sections = {"source": {"file": folder.jsonl("in.jsonl", records[::-1])}, "key": "k", "time": "t"}
    certified = {name: SUMMARIES[name] for name in CERTIFIED}
    folder.pipeline("whole.yaml", **sections, window="3h", summaries=certified)
    folder.streamkit("run", folder.pipeline(**sections, window="1h", summaries=SUMMARIES, sink={"file": "out.jsonl"}))
    return folder


def merged(lines):
    return merging.merged(msgspec.convert(lines, list[OutputRecord]), installed()).as_dict()


def of(folder, summary, key="a"):
    return [line for line in folder.lines("out.jsonl") if (line["summary"], line["key"]) == (summary, key)]


def test_verify_passes_the_truth(hours):
    report = hours.streamkit("verify", "pipeline.yaml").stdout
    assert all(f"{name}: 6 certificates checked, none broken" in report for name in CERTIFIED)
    assert f"lines: {sum(line['kind'] == 'row' for line in hours.lines('out.jsonl'))} rows checked, none" in report


def test_verify_catches_each_kind_of_lie(hours):
    lines = hours.lines("out.jsonl")
    first = {name: next(line for line in lines if line["summary"] == name) for name in SUMMARIES}
    first["shape"]["result"]["buckets"][0]["value"] += 100
    first["squares"]["certificate"]["error"] *= 0.99
    first["cover"]["certificate"]["lower_bound"] = 1e6
    first["typical"]["key"] = "nobody"
    first["lines"]["result"]["error"] /= 2
    report = hours.streamkit("verify", "pipeline.yaml", "--written", hours.jsonl("lies.jsonl", lines), status=1).stdout
    assert sorted(line.partition(",")[0] for line in report.splitlines()) == sorted([*SUMMARIES, "typical"])


@pytest.mark.parametrize("result", [{}, {"centers": [{"point": [1]}]}])
def test_verify_reports_a_result_that_it_cannot_read(hours, result):
    lines = hours.lines("out.jsonl")
    next(line for line in lines if line["summary"] == "cover")["result"] = result
    report = hours.streamkit("verify", "pipeline.yaml", "--written", hours.jsonl("cut.jsonl", lines), status=1).stdout
    assert report.count("\n") == 1 and "its result is not as k-center writes it" in report


def test_merged_hours_pass_verify_as_one_window(hours):
    hours.jsonl("backwards.jsonl", [line for line in hours.lines("out.jsonl")[::-1] if line["kind"] == "summary"])
    hours.write("merged.jsonl", hours.streamkit("merge", "--each", "backwards.jsonl", "backwards.jsonl").stdout)
    assert hours.streamkit("verify", "whole.yaml", "--written", "merged.jsonl").stdout.count("2 certificates") == 4


@pytest.mark.parametrize("name", ["merged.jsonl", "merged.csv", "merged.parquet"])
def test_a_merged_file_of_any_format_passes_verify(hours, name):
    chosen = [flag for summary in CERTIFIED for flag in ("--summary", summary)]
    done = hours.streamkit("merge", "out.jsonl", "--each", *chosen, "-o", name)
    assert (done.stdout, done.stderr) == ("", f"Wrote 8 summaries to {name}.\n")
    assert hours.streamkit("verify", "whole.yaml", "--written", name).stdout.count("2 certificates") == 4


@pytest.mark.parametrize(
    ("command", "results", "output"),
    [
        ("merge", "out.jsonl", "out.jsonl"),
        ("merge", "pipeline.yaml", "out.jsonl"),
        ("query", "pipeline.yaml", "out.jsonl"),
        ("report", "pipeline.yaml", "in.jsonl"),
    ],
)
def test_no_command_overwrites_its_results_or_their_source(hours, command, results, output):
    before = (hours.path / output).read_bytes()
    assert "would overwrite" in hours.streamkit(command, results, "-o", output, status=2).stderr
    assert (hours.path / output).read_bytes() == before


def test_merge_takes_one_name_and_key(hours):
    assert "keys, 'a' and 'b'" in hours.streamkit("merge", "out.jsonl", "--summary", "cover", status=2).stderr
    line = json.loads(hours.streamkit("merge", "out.jsonl", "--summary", "shape", "--key", "b").stdout)
    assert (line["count"], line["window"]) == (540, {"start": "1970-01-01T00:00:00Z", "end": "1970-01-01T03:00:00Z"})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"summary": "other"}, "different names"),
        ({"settings": {"value": "x", "buckets": 5, "epsilon": 0.1}}, "buckets is 4 and 5"),
        ({"window": {"start": "1970-01-01T00:30:00Z", "end": "1970-01-01T01:30:00Z"}}, "overlapping windows"),
        ({"window": {"start": "1970-01-01T00:00:00Z", "end": "1970-01-01T01:00:00Z"}}, "overlapping windows"),
        ({"window": None}, "kinds of window"),
        ({"result": {}}, "edited"),
    ],
)
def test_what_cannot_be_merged_is_named(hours, change, cause):
    first, second, _ = of(hours, "shape")
    with pytest.raises(UsageError, match=cause):
        merged([first, second | change])


@pytest.mark.parametrize(
    ("name", "field", "value", "cause"),
    [
        ("shape", "last", 10**6, "cover each position once"),
        ("shape", "min", 1e9, "not in order"),
        ("squares", "sse", -1, "out of range"),
        ("squares", "value", None, "out of range"),
        ("cover", "count", 0, "do not add up"),
        ("cover", "radius", -1, "out of range"),
        ("typical", "point", [1e200, 0], "beyond 1e140"),
        ("typical", "point", [1], "edited"),
    ],
)
def test_a_result_that_contradicts_itself_is_refused(hours, name, field, value, cause):
    first, second, _ = of(hours, name)
    (items,) = second["result"].values()
    items[0][field] = value
    with pytest.raises(UsageError, match=cause):
        merged([first, second])


@pytest.mark.parametrize(("fault", "cause"), [(lambda *_: 1 / 0, "ZeroDivisionError"), (lambda *_: {}, "a Summary")])
def test_a_types_own_failure_to_merge_names_it(hours, monkeypatch, fault, cause):
    monkeypatch.setattr(MaxError, "merge_results", fault)
    with pytest.raises(StreamkitError, match=f"max-error .* failed to merge: .*{cause}"):
        merged(of(hours, "shape"))


def test_the_parts_of_one_window_are_merged_as_they_began(hours):
    first, second, _ = of(hours, "shape")
    parts = [second | {"window": first["window"], "part": "0@10"}, first | {"part": "0@9"}]
    assert merged(parts)["result"] == merged([first, second])["result"]


def test_summaries_of_whole_files_are_merged_in_the_order_given_and_none_is_dropped(folder):
    for name, values in (("a", "1\n3\n"), ("b", "9\n")):
        flags = ["--value", "v", "--buckets", 2, "-o", f"{name}.jsonl"]
        folder.streamkit("summarize", "max-error", "-", *flags, stdin=f"v\n{values}")
    line = json.loads(folder.streamkit("merge", "b.jsonl", "a.jsonl", "a.jsonl", "b.jsonl").stdout)
    assert [(b["first"], b["last"], b["value"]) for b in line["result"]["buckets"]] == [(0, 0, 9), (1, 2, 2)]
    assert "different runs wrote" in folder.streamkit("report", "a.jsonl", "b.jsonl", status=2).stderr


@pytest.mark.parametrize("name", ["shape", "squares"])
def test_histograms_of_whole_files_are_merged_in_the_order_of_their_times(hours, name):
    first, second, third = (line | {"window": None} for line in of(hours, name))
    empty = first | {"count": 0, "missing": 2, "result": {"buckets": []}}
    whole = merged([third, empty, first, second])
    assert (whole["result"], whole["missing"]) == (merged(of(hours, name))["result"], 2)
    with pytest.raises(UsageError, match=r"overlapping times.* to 1970-01-01T02:59:40Z and 1970-01-01T01:00:00Z to"):
        merged([second, whole])


@pytest.mark.parametrize("name", ["shape", "squares"])
def test_live_parts_are_merged_by_time_whatever_their_numbers(hours, name):
    first, second, _ = of(hours, name)
    parts = [second | {"window": None, "part": "0@0"}, first | {"window": None, "part": "1@0"}]
    assert merged(parts)["result"] == merged([first, second])["result"]


def test_two_runs_over_one_window_are_refused(hours):
    first, second, _ = of(hours, "shape")
    with pytest.raises(UsageError, match="two runs wrote different summaries of 1970-01-01T00:00:00Z to"):
        merged([first, first | {"result": second["result"]}])


def test_hours_roll_up_into_local_windows(hours):
    flags = ["merge", "out.jsonl", "--summary", "shape", "--each", "--window", "2h", "--timezone"]
    lines = list(map(json.loads, hours.streamkit(*flags, "Europe/Oslo").stdout.splitlines()))
    found = [(line["key"], line["window"]["start"], line["count"]) for line in lines]
    starts = {"1969-12-31T23:00:00Z": 180, "1970-01-01T01:00:00Z": 360}
    assert found == [(key, start, count) for key in "ab" for start, count in starts.items()]
    assert "reaches across 1970-01-01T00:30:00Z" in hours.streamkit(*flags, "Asia/Kolkata", status=2).stderr
