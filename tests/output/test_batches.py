import gc
import json
import pickle
from dataclasses import replace

import numpy as np
import pytest

from streamkit.api import ItemLists, Records, Row, RowColumns, Summaries, Summary
from streamkit.api.times import EARLIEST, LATEST
from streamkit.config.problems import checked_settings
from streamkit.contracts import ContractError, validated_row_columns, validated_summaries
from streamkit.engine.executor import LocalProxy
from streamkit.output import OutputPlan, RecordBuilder, ResultBatch, encoder
from streamkit.output.records import summary_id
from streamkit.registry import installed

HOUR = {"start": "2026-03-01T10:00:00Z", "end": "2026-03-01T11:00:00Z"}


@pytest.fixture
def plan():
    kind = installed().types["max-error"]
    settings = {"s": (kind.declared.settings_model(value="v", buckets=4),)}
    return OutputPlan("p", {"s": kind}, settings, ("device", "tag"), has_fields=True, window="time", timed=True)


def in_columns(rng, count):
    offsets = np.r_[0, rng.integers(0, 9, count).cumsum()]
    size = offsets[-1]
    unit = 10 ** rng.choice([0, 3, 6, 9], size)
    columns = {
        "first": rng.integers(-(2**63), 2**63, size) >> rng.integers(0, 64, size),
        "last": np.resize([0, -(2**63), 2**63 - 1, 9, 10], size),
        "value": rng.normal(size=size) * 10.0 ** rng.integers(-300, 300, size),
        "min": rng.integers(-5, 5, size).astype(float),
        "first_time": (rng.integers(EARLIEST, LATEST, size) // unit * unit).view("M8[ns]"),
        "last_time": np.resize(np.array(["2000-02-29", "1900-03-01", "2100-02-28", "1970-01-01"], "M8[ns]"), size),
    }
    columns["rare"] = np.ma.array(columns["first_time"], mask=rng.random(size) < 0.9)
    columns["often"] = np.ma.array(columns["value"], mask=rng.random(size) < 0.1)
    columns["never"] = np.ma.masked_all(size, np.int64)
    errors = rng.integers(0, 3, count).astype(float)
    return Summaries(np.arange(count), "buckets", offsets, columns, errors, errors - rng.integers(0, 3, count) / 2)


@pytest.mark.parametrize("count", [3, 900])
def test_summaries_in_columns_are_written_as_their_dicts_are(plan, rng, count):
    builder, (settings,) = RecordBuilder(plan), plan.settings["s"]
    fast, slow = [], []
    for field in "ab":
        summaries, keys = validated_summaries(in_columns(rng, count), count), [f"d%2F{i}/t" for i in range(count)]
        places = keys, [field] * count, [HOUR] * count, None
        fast += builder.summaries("s", *places, True, settings, summaries, np.ones(count, int))
        slow += [
            builder.summary("s", keys[i], field, HOUR, None, True, settings, summaries[i], i, 1) for i in range(count)
        ]
    fast[1] = slow[1]
    order = rng.permutation(len(fast))
    fast, slow = (ResultBatch(plan, "results", [records[i] for i in order]) for records in (fast, slow))
    assert fast.json_lines() == slow.json_lines()
    assert fast.messages() == slow.messages()
    assert fast.dicts() == list(map(json.loads, fast.json_lines().splitlines()))
    assert fast.table().equals(slow.table())
    assert encoder("csv", fast).encode(fast) == encoder("csv", slow).encode(slow)
    assert fast.table()["key.device"].to_pylist() == [row["key.device"] for row in slow.dicts(flat=True)]
    assert {"device": "d/2", "tag": "t"} in [record.key_fields for record in fast.records]


def test_a_field_enters_the_id_and_an_id_without_one_is_as_released():
    assert summary_id("plant", "shape", "boiler-7", HOUR, "0@1") == "f2c0aaba124024e65132b29e601e65b5"
    assert len({summary_id("p", "s", "k", HOUR, None, field) for field in (None, "a", "b")}) == 3


def test_bytes_are_base64_in_text_and_binary_in_arrow(plan):
    batch = ResultBatch(
        plan, "results", RecordBuilder(plan).rows("s", None, None, None, None, True, [Row(0, {"b": b"\0\xff"})])
    )
    assert json.loads(batch.json_lines())["result"] == {"b": "AP8="}
    assert b",AP8=," in encoder("csv", batch).encode(batch)
    assert batch.table({"b": "binary"})["b"].to_pylist() == [b"\0\xff"]


def test_a_summary_without_a_certificate_says_so_and_a_row_has_none(plan):
    builder, place = RecordBuilder(plan), ("s", None, None, None, None, True)
    records = [builder.summary(*place, *plan.settings["s"], Summary(0, {}), 0, 0), *builder.rows(*place, [Row(7, {})])]
    summary, row = map(json.loads, ResultBatch(plan, "results", records).messages()[1])
    assert summary.keys() - row.keys() == {"settings", "count", "missing", "certificate"}
    assert (summary["certificate"], row["id"]) == (None, summary["id"] + "-7")


@pytest.mark.parametrize(
    "change",
    [{"offsets": np.array([0, 9, 2])}, {"columns": {"v": np.array([1.0, np.nan])}}, {"errors": np.array([1.0, -1.0])}],
)
def test_faulty_columns_are_refused(change):
    sound = Summaries(np.array([1, 1]), "buckets", np.arange(3), {"v": np.ones(2)}, np.ones(2))
    with pytest.raises(ContractError):
        validated_summaries(replace(validated_summaries(sound, 2), **change), 2)


@pytest.mark.parametrize(
    "settings",
    [
        {"type": "neighbors", "nearest": 3, "carry": "*"},
        {"type": "neighbors", "nearest": 2, "keep": "1s"},
        {"type": "neighbors", "against": "reference.npy"},
        {"type": "dedup", "within": 0.001, "carry": "*"},
    ],
    ids=["nearest", "some alone", "against", "dedup"],
)
def test_rows_in_columns_are_written_as_their_dicts_are(settings, rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("reference.npy", rng.random((20, 2)))
    kind, given = installed().types[settings["type"]], {name: settings[name] for name in settings.keys() - {"type"}}
    settings = checked_settings(installed(), kind, given | {"point": ["x", "y"], "algorithm": "scan"})
    plan = OutputPlan("p", {"s": kind}, {"s": (settings,)})
    proxy, builder, fast, slow = LocalProxy(kind, settings, kind.start(settings)), RecordBuilder(plan), [], []
    for first in range(0, 600, 200):
        columns = {"data": rng.random((200, 2)), "time": (first + np.sort(rng.integers(200, size=200))) * 10**9}
        columns["id"] = rng.choice(np.array(['"é\n', "=1", None]), 200)
        columns |= {"record": rng.choice(np.array(['{"a": [1.50, {}]}', "{}"], object), 200)} if settings.carry else {}
        rows = pickle.loads(pickle.dumps(proxy.update(Records(first, columns))))
        assert isinstance(rows, RowColumns)
        fast += builder.rows("s", "k", None, None, None, True, rows)
        slow += builder.rows("s", "k", None, None, None, True, list(rows))
    fast[1] = slow[1]
    order = rng.permutation(len(fast))[:550]
    fast, slow = (ResultBatch(plan, "results", [records[i] for i in order]) for records in (fast, slow))
    assert fast.json_lines() == slow.json_lines() and fast.json_lines(flat=True) == slow.json_lines(flat=True)
    assert fast.messages() == slow.messages() and fast.estimated_bytes() == slow.estimated_bytes()
    assert fast.dicts() == list(map(json.loads, fast.json_lines().splitlines()))
    assert fast.table().equals(slow.table())
    assert encoder("csv", fast).encode(fast) == encoder("csv", slow).encode(slow)


@pytest.mark.parametrize("longest", [0, 4])
def test_runs_of_rows_are_written_as_their_dicts_are(plan, rng, longest):
    def lists(count, columns_of):
        offsets = np.r_[0, rng.integers(0, longest + 1, count).cumsum()]
        return ItemLists(offsets, columns_of(offsets[-1]))

    def plain(count):
        floats = rng.integers(0, 2**64, count, np.uint64).view(float)
        return {
            'an "integer"': rng.integers(-(2**63), 2**63, count) >> rng.integers(0, 64, count),
            "any float": np.where(np.isfinite(floats), floats, -0.0),
            "round": rng.integers(1, 99, count) * 10.0 ** rng.integers(-25, 25, count),
            "masked": np.ma.array(rng.normal(size=count), mask=rng.random(count) < 0.5),
            "strided": np.arange(2 * count)[::2],
            "é": rng.choice(np.array(["+,\n" * 20, None, {"a": [1e22, np.int64(2)]}, ""]), count),
        }

    def nested(count):
        return plain(count) | {"inner": lists(count, plain)}

    builder, fast, slow = RecordBuilder(plan), [], []
    for key, count in (("a/b", 700), ("a\n/c", 20), ("d/e", 1500)):
        rows = validated_row_columns(RowColumns(np.arange(count) * 3, plain(count) | {"outer": lists(count, nested)}))
        fast += builder.rows("s", key, "f", HOUR, None, True, rows)
        slow += builder.rows("s", key, "f", HOUR, None, True, list(rows))
    fast += builder.rows("s", "the/same", "f", HOUR, None, True, rows)
    slow += builder.rows("s", "the/same", "f", HOUR, None, True, list(rows))
    kept = np.flatnonzero(rng.random(len(fast)) < 0.95)
    fast, slow = (ResultBatch(plan, "results", [records[i] for i in kept]) for records in (fast, slow))
    assert fast.json_lines() == slow.json_lines()
    assert fast.messages() == slow.messages()
    assert [json.loads(line)["id"] for line in fast.messages()[1]] == [record.id for record in slow.records]


@pytest.mark.parametrize(
    "change",
    [
        {"positions": np.array([4, 4])},
        {"columns": {}},
        {"columns": {"v": np.ones(3)}},
        {"columns": {"v": np.array([1.0, np.inf])}},
        {"columns": {"v": np.array([None, {"w": np.nan}])}},
        {"columns": {"v": ItemLists(np.array([0, 2, 1]), {"w": np.ones(1)})}},
        {"columns": {"v": ItemLists(np.array([0, 1, 2]), {"w": np.ones(1)})}},
    ],
)
def test_faulty_rows_in_columns_are_refused(change):
    sound = validated_row_columns(RowColumns(np.array([4, 9]), {"v": np.ones(2)}))
    with pytest.raises(ContractError):
        validated_row_columns(replace(sound, **change))


def test_two_threads_that_make_rows_leave_the_collector_on(monkeypatch):
    """The other thread has paused the collector when this one looks, and has finished right after."""
    with monkeypatch.context() as patch:
        patch.setattr(gc, "isenabled", lambda: False)
        assert RowColumns(np.arange(1), {"a": np.ones(1)}).results == [{"a": 1}]
    assert gc.isenabled()
