"""Globs and lists of fields, keys of several fields, explode, and from and until."""

from datetime import datetime
from urllib.parse import unquote

import pyarrow as pa
import pytest

from streamkit.api import SECOND, StreamkitError, UsageError
from streamkit.transform import bounded, sorting
from streamkit.transform.coverage import Coverage
from tests.formats.reading import pipeline_for, read_all
from tests.transform.reading import batches_of, readings_in, saved

NESTED = ["jsonl", "parquet"]
ALL = [*NESTED, "csv"]


def reading(field):
    return {"s": {"type": "recorder", "value": field}}


@pytest.mark.parametrize("suffix", ALL)
def test_a_glob_takes_numbers_and_booleans_and_counts_text(tmp_path, suffix):
    records = [
        {"t": 1, "k": 7, "temp": 1.5, "on": True, "mode": "AUTO", "rpm": None},
        {"t": 2, "k": 7, "temp": -999.0, "on": False, "mode": "10.0.0.1", "rpm": 900},
    ]
    found, passed = readings_in(
        tmp_path, saved(tmp_path, records, suffix), "*", key="k", time="t", missing_values=[-999]
    )
    assert [entry[1:] for entry in found] == [("temp", 1.5), ("on", 1), ("on", 0), ("rpm", 900)]
    assert passed == {("mode", "text"): 2}


@pytest.mark.parametrize("suffix", ALL)
def test_a_listed_field_can_be_missing_or_invalid(tmp_path, suffix):
    records = [{"a": "1", "b1": 2, "c": 0}, {"a": None, "b1": None, "c": 0}, {"a": "hot", "b1": 2**53 + 1, "c": 0}]
    found, _ = readings_in(tmp_path, saved(tmp_path, records, suffix), ["a", "b*", "a*"])
    assert [entry[1:] for entry in found[:3]] == [("a", 1), ("b1", 2), ("a", None)] and len(found) == 5
    assert "'a' is not a number" in found[3][2] and "'b1' is above 2^53" in found[4][2]


@pytest.mark.parametrize("block", [64, 2**20])
@pytest.mark.parametrize("sort", [False, True])
def test_fields_that_turn_up_later_survive_merging_and_sorting(tmp_path, monkeypatch, block, sort):
    monkeypatch.setattr(bounded, "BLOCK", block)
    monkeypatch.setattr(sorting, "IN_MEMORY", 1000)
    records = [{"t": t, "tags": {f"f{t // 5}": t, "all": -t}} for t in range(30)]
    files = [saved(tmp_path, records[part::2], suffix, str(part)) for part, suffix in enumerate(NESTED)]
    found, _ = readings_in(tmp_path, files, "tags.*", time="t", sort=sort)
    assert [value for _, field, value in found if field == "tags.all"] == [-t for t in range(30)]
    assert [entry[1:] for entry in found if entry[1] != "tags.all"] == [(f"tags.f{t // 5}", t) for t in range(30)]


def test_the_keys_of_a_map_are_fields(tmp_path):
    tags = pa.array([[("b", 1.0)], None, [("a", 2.0), ("b", 3.0)]], pa.map_(pa.string(), pa.float64()))
    found, _ = readings_in(tmp_path, saved(tmp_path, pa.table({"tags": tags}), "parquet"), "tags.*")
    assert sorted(found) == [(1, "tags.b", 1), (3, "tags.a", 2), (3, "tags.b", 3)]


@pytest.mark.parametrize("suffix", NESTED)
def test_items_of_arrays(tmp_path, suffix):
    file = saved(tmp_path, [{"power": [1, 2], "v": 0}, {"power": [3], "v": 0}, {"power": None, "v": 0}], suffix)
    for field in ("power.1", "power[1]"):
        assert read_all(tmp_path, file, summaries=reading(field)).values == [2, None, None]
    for glob in ("power.*", "power[*]"):
        assert readings_in(tmp_path, file, glob)[0] == [(1, "power.0", 1), (1, "power.1", 2), (2, "power.0", 3)]
    assert readings_in(tmp_path, file, "*")[1] == {("power", "arrays"): 2}


@pytest.mark.parametrize("suffix", ALL)
def test_a_fields_own_name_wins_over_a_glob(tmp_path, suffix):
    found, _ = readings_in(tmp_path, saved(tmp_path, [{"U*I": 6, "U and I": 5}], suffix), "U*I")
    assert [entry[1:] for entry in found] == [(None, 6)]


@pytest.mark.parametrize("suffix", NESTED)
def test_the_number_of_fields_has_a_limit(tmp_path, suffix):
    def read(count):
        if suffix == "jsonl":
            records = [{"tags": {f"{i}-{j}": 1 for j in range(1000)}} for i in range(count // 1000)]
        else:
            records = pa.table(
                {"tags": pa.array([[(str(i), 1)] for i in range(count)], pa.map_(pa.string(), pa.int8()))}
            )
        return readings_in(tmp_path, saved(tmp_path, records, suffix), "tags.*")[0]

    assert len(read(10_000)) == 10_000
    with pytest.raises(StreamkitError, match="limit of 10,000 different fields"):
        read(11_000)


@pytest.mark.parametrize("suffix", ALL)
def test_keys_of_several_fields_never_collide(tmp_path, suffix):
    pairs = [["a/b", "c"], ["a", "b/c"], ["a%2Fb", "c"], ["é", "%41"], ["a", None]]
    found = read_all(tmp_path, saved(tmp_path, [{"d": d, "g": g, "v": 1} for d, g in pairs], suffix), key=["d", "g"])
    keys = [record.key for record in found.records]
    assert keys == ["a%2Fb/c", "a/b%2Fc", "a%252Fb/c", "é/%2541"]
    assert [list(map(unquote, key.split("/"))) for key in keys] == pairs[:4]
    assert "'g' is missing" in found.rejected[0]["message"]


@pytest.mark.parametrize("suffix", NESTED)
def test_each_item_of_an_exploded_array_is_a_record(tmp_path, suffix):
    items = [[{"t": 1, "v": 10}, {"t": None, "v": 11}, {"t": 2, "v": 12}], [], None, [{"t": 3, "v": 13}]]
    file = saved(tmp_path, [{"in": {"r": r, "k": f"k{i}"}} for i, r in enumerate(items)], suffix)
    found = read_all(tmp_path, file, explode="in.r", key="in.k", time="in.r.t", summaries=reading("in.r.v"))
    assert found.records == [(1, "k0", SECOND, 10), (1, "k0", 2 * SECOND, 12), (4, "k3", 3 * SECOND, 13)]
    assert [(line["source"]["line"], line["source"].get("index")) for line in found.rejected] == [(1, 1), (3, None)]
    with pytest.raises(UsageError, match=r"no field 'readings'"):
        read_all(tmp_path, file, explode="readings", summaries=reading("in.k"))


@pytest.mark.parametrize("sort", [False, True])
def test_from_and_until_filter_by_time_and_reject_what_has_none(tmp_path, sort):
    file = saved(
        tmp_path, [{"t": t, "k": k, "v": 1} for t, k in [(3599, None), (3600, "a"), (3601, "a"), (None, "a")]], "csv"
    )
    bounds = {"from": "1970-01-01T02:00", "until": "1970-01-01T01:00:01Z"}
    time = {"field": "t", "timezone": "Europe/Berlin"}
    ((batch, _),) = batches_of(tmp_path, file, {"value": "v"}, key="k", time=time, sort=sort, **bounds)
    assert (batch.times.tolist(), batch.filtered, len(batch.rejected)) == ([3600 * SECOND], 2, 1)


@pytest.mark.parametrize(
    ("summary", "settings", "message"),
    [
        ({"value": "v"}, {"from": "2026-01-01"}, "source.from: it needs time"),
        ({"value": "v"}, {"from": "soon", "time": "t"}, "source.from: 'soon' is not a time"),
        ({"value": "v"}, {"from": 5, "until": 5, "time": "t"}, "must be after from"),
        ({"value": "v", "fields": {"v": {}}}, {}, "needs value to be a glob"),
        ({"value": "*", "fields": ["v"]}, {}, "give settings for each name"),
        ({"value": "*", "fields": {"v": {"value": "w"}}}, {}, "fields.v: an override cannot read other fields"),
        ({"value": "v"}, {"key": ["a", "a"]}, "listed twice"),
    ],
)
def test_settings_that_cannot_work_are_refused(tmp_path, summary, settings, message):
    with pytest.raises(UsageError, match=message):
        pipeline_for(tmp_path, "in.csv", {"s": {"type": "recorder", **summary}}, **settings)


def test_an_exact_name_wins_and_a_pattern_without_a_match_is_reported(tmp_path):
    summary = {
        "type": "points",
        "point": "v",
        "overrides": {"pump*": {"dimensions": 1}, "pump_1": {"dimensions": 2}, "p*": {"dimensions": 3}},
    }
    spec = pipeline_for(tmp_path, "in.csv", {"s": summary}, key="k").summaries["s"]
    assert [spec.settings_for(key).dimensions for key in ("pump_1", "pump_2", "pipe", "fan")] == [2, 1, 3, None]
    summary = {"value": ["t*", "x*"], "fields": {"temp": {}, "rpm*": {}}, "overrides": {"a_*": {}, "a*": {}, "b": {}}}
    file = saved(tmp_path, [{"k": "ab", "temp": 1, "text": "hot"}], "csv")
    coverage = Coverage(
        pipeline_for(tmp_path, file, {"s": {"type": "recorder", **summary}}, key="k").summaries.values()
    )
    for batch, _ in batches_of(tmp_path, file, summary, key="k"):
        coverage.see(batch)
    assert list(coverage.notes()) == [
        "summaries.s.value: 'x*' matched no field that holds numbers",
        "summaries.s.fields: 'rpm*' matched no field that holds numbers",
        "summaries.s.overrides: 'a_*', 'b' matched no key",
        "Text under a glob was passed over in 'text' (1)",
    ]


@pytest.mark.parametrize("suffix", ALL)
def test_what_a_glob_passed_over_is_called_by_its_kind(tmp_path, suffix):
    power = "[1, 2]" if suffix == "csv" else [1, 2]
    seen = "2026-03-01 10:00:00" if suffix == "jsonl" else datetime(2026, 3, 1, 10)
    file = saved(tmp_path, [{"mode": "hot", "power": power, "seen": seen, "v": 1}] * 2, suffix)

    def coverage_of(glob):
        coverage = Coverage(pipeline_for(tmp_path, file, reading(glob)).summaries.values())
        for batch, _ in batches_of(tmp_path, file, {"value": glob}):
            coverage.see(batch)
        return coverage

    assert list(coverage_of("*").notes()) == [
        "Text under a glob was passed over in 'mode' (2)",
        "Arrays under a glob were passed over in 'power' (2); name an item, as in 'power.0', or set explode",
        "Times under a glob were passed over in 'seen' (2)",
    ]
    with pytest.raises(UsageError, match=r"matches 'p\*'; arrays under a glob .* 'power.0'"):
        coverage_of("p*").require_matches()


def test_a_rejection_shows_its_cell(tmp_path):
    file = saved(tmp_path, [{"t": "soon", "v": "1"}, {"t": "1", "v": "hot" * 30}], "csv")
    ((batch, _),) = batches_of(tmp_path, file, {"value": "v"}, time="t")
    assert (batch.rejected[0]["cell"], list(batch.cells.values())) == ("soon", ["hot" * 20])


def test_the_flags(folder):
    records = [{"site": "a", "id": 1, "r": [{"t": t, "x": t, "y": -t} for t in range(10)]}]
    flags = ["--explode", "r", "--time", "r.t", "--key", "site,id", "--from", "2", "--until", "1970-01-01T00:00:06Z"]
    summary = ["--value", "r.*", "--buckets", 1, "--fields", "{r.y: {buckets: 2}, r.z: {buckets: 3}}"]
    done = folder.streamkit(
        "summarize", "max-error", folder.jsonl("in.jsonl", records), *flags, *summary, "-o", "out.jsonl"
    )
    found = [
        (line["key"], line["field"], line["count"], len(line["result"]["buckets"]))
        for line in folder.lines("out.jsonl")
    ]
    assert found == [("a/1", "r.x", 4, 1), ("a/1", "r.y", 4, 2)] and "'r.z' matched no field" in done.stderr


def test_each_field_under_a_glob_keeps_its_own_marks_and_unit(tmp_path, monkeypatch):
    monkeypatch.setattr(bounded, "BLOCK", 64)
    rows = ["1;1;1,5;1.5;1 °C;2 °C"] + ["1;1;2,500;2.500;1 °C;2 °C"] * 20 + ["1,25;off;2,500;2.500;1 °C;"] * 20
    (tmp_path / "in.csv").write_text("a;b;c;d;e;f\n" + "\n".join(rows) + "\n")
    found, passed = readings_in(tmp_path, "in.csv", "*")
    assert {name: [value for _, field, value in found if field == name] for name in "abcdef"} == {
        "a": [1] * 21 + [1.25] * 20,
        "b": [1] * 21,
        "c": [1.5] + [2.5] * 40,
        "d": [1.5] + [2.5] * 40,
        "e": [1] * 41,
        "f": [2] * 21,
    }
    assert passed == {("b", "text"): 20}


@pytest.mark.parametrize(("mode", "status"), [([], 2), (["--drain"], 1)])
def test_a_glob_that_matches_nothing_fails_and_commits_nothing(folder, mode, status):
    folder.jsonl("in.jsonl", [{"temp": 1}])
    for glob, expected in (("Temp*", status), ("temp*", 0)):
        summaries = {
            name: {"type": "max-error", "value": value, "buckets": 1} for name, value in (("a", "*"), ("b", glob))
        }
        pipeline = folder.pipeline(
            source={"file": "in.jsonl"}, summaries=summaries, sink={"file": "out.jsonl"}, http=False
        )
        folder.streamkit("run", pipeline, *mode, status=expected)
    assert [line["count"] for line in folder.lines("out.jsonl")] == [1, 1]
