"""`query` and `read`, held against the raw records."""

import json
from datetime import UTC, datetime
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamkit
from streamkit.api import SECOND, UsageError
from streamkit.results.query import answers, records, scan

T0 = 1_700_006_400  # a midnight in UTC
TYPES = {
    "lossless": {"type": "archive"},
    "archive": {"type": "archive", "tolerance": 0.4, "max_age": "3h"},
    "constant": {"type": "segments", "tolerance": 1.5},
    "linear": {"type": "segments", "tolerance": 0.8, "shape": "linear"},
    "max-error": {"type": "max-error", "buckets": 6},
    "v-optimal": {"type": "v-optimal", "buckets": 6},
}


def random_series(rng, count=1500):
    """Times with repeats and long silences, and values that walk, hold, climb or jump."""
    times = T0 + np.cumsum(rng.integers(0, 40, count) + 20_000 * (rng.random(count) < 2 / count))
    walk = rng.normal(size=count).cumsum() / 3 + 30 * (rng.random(count) < 0.003)
    shapes = [walk, walk.round(), (times - T0) / 900 + rng.normal(size=count) / 9, 1e9 + walk, np.full(count, 2.5)]
    return times, shapes[rng.choice(5, p=[0.3, 0.2, 0.3, 0.1, 0.1])]


def summarized(summary, times, values, **sections):
    pipeline = {"time": "ts", "summaries": {"s": {"value": "v", **summary}}, **sections}
    return streamkit.run(pipeline, data=pa.table({"ts": times, "v": values}))


def seconds(column):
    return [None if time is None else time / SECOND for time in column.cast(pa.int64()).to_pylist()]


def assert_holds(answer, times, values, level):
    """Returns the number of records that the rows cover."""
    seen = 0
    places = zip(*(seconds(answer[name]) for name in ("start", "end", "min_time", "max_time")), strict=True)
    for row, (start, end, min_time, max_time) in zip(answer.to_pylist(), places, strict=True):
        inside = values[(start <= times) & (times < end)]
        truth = {"count": len(inside), "above": (inside > level).sum()}
        if len(inside):
            truth |= {"min": inside.min(), "max": inside.max(), "mean": sum(map(Fraction, inside)) / len(inside)}
        for figure, true in truth.items():
            assert row[f"{figure}_low"] <= true <= row[f"{figure}_high"], (figure, float(true), row)
        for figure, time in (("min", min_time), ("max", max_time)):
            if time is not None:
                then = values[times == time]
                assert start <= time < end
                assert ((row[f"{figure}_low"] <= then) & (then <= row[f"{figure}_high"])).any()
        seen += len(inside)
    return seen


def random_questions(rng, times):
    start, until = np.sort(rng.choice(np.arange(times[0] - 99, times[-1] + 99), 2, replace=False)).tolist()
    yield {}
    yield {"every": f"{rng.integers(200, 9000)}s"}
    yield {"every": "1h", "timezone": "Asia/Kolkata"}
    yield {"points": int(rng.integers(1, 60)), "start": start}
    yield {"start": start, "until": until}


@pytest.mark.parametrize("window", [None, "2h", {"size": "2h", "step": "30m"}, {"size": "100m", "step": "45m"}])
@pytest.mark.parametrize("name", TYPES)
def test_bounds_hold_on_random_series_and_intervals(name, window, rng):
    for _ in range(3):
        times, values = random_series(rng)
        results = summarized(TYPES[name], times, values, **({"window": window} if window else {}))
        for question in random_questions(rng, times):
            level = float(rng.choice(values))
            answer = streamkit.query(results, above=level, **question)
            asked = (question.get("start", 0) <= times) & (times < question.get("until", 2**62))
            assert assert_holds(answer, times, values, level) == asked.sum()
            assert len(answer) <= question.get("points", len(answer))
            if TYPES[name]["type"] == "archive":
                assert answer["count_low"] == answer["count_high"]
                for figure in ("min", "max", "mean"):
                    width = answer[f"{figure}_high"].to_numpy() - answer[f"{figure}_low"].to_numpy()
                    assert (width <= 2 * TYPES[name].get("tolerance", 0) + 1e-9 + 1e-13 * abs(values).max()).all()


@pytest.mark.parametrize("window", ["2h", {"size": "2h", "step": "30m"}])
@pytest.mark.parametrize("name", ["archive", "linear", "max-error"])
def test_intervals_of_whole_windows_are_exact(name, window, rng):
    times, values = random_series(rng)
    answer = streamkit.query(summarized(TYPES[name], times, values, window=window), every="4h")
    for figure in ("count", "min", "max"):
        assert answer[f"{figure}_low"] == answer[f"{figure}_high"]


@pytest.mark.parametrize("name", TYPES)
def test_parts_that_overlap_in_time_are_taken_together(name, rng, monkeypatch):
    monkeypatch.setattr(answers, "_SPANS_IN_A_CALL", 7)
    monkeypatch.setattr(records, "_RECORDS_AT_ONCE", 100)
    monkeypatch.setattr(scan, "_KEPT_BYTES", 0)
    times, values = random_series(rng)
    times, owner = times + np.arange(len(times)), rng.integers(3, size=len(times))
    parts = [summarized(TYPES[name], times[owner == part], values[owner == part]) for part in range(3)]
    for question in random_questions(rng, times):
        assert_holds(streamkit.query(parts, above=1.0, **question), times, values, 1.0)
    assert streamkit.query(parts)["count_low"].to_pylist() == [len(times)]
    if TYPES[name]["type"] == "archive":
        found = streamkit.read(parts)
        assert seconds(found["time"]) == times.tolist()
        assert abs(found["value"].to_numpy() - values).max() <= TYPES[name].get("tolerance", 0)


def test_read_gives_each_record_of_hopping_windows_once(rng):
    times, values = random_series(rng)
    results = summarized(TYPES["lossless"], times, values, window={"size": "100m", "step": "45m"})
    found = streamkit.read(results, start=int(times[100]), until=int(times[-100]))
    assert found["value"].to_pylist() == values[(times[100] <= times) & (times < times[-100])].tolist()


def test_windows_of_different_sizes_that_overlap_are_refused(rng):
    times, values = random_series(rng)
    both = [summarized(TYPES["lossless"], times, values, window=window) for window in ("1h", "1d")]
    with pytest.raises(UsageError, match="could count twice"):
        streamkit.query(both)


@pytest.mark.parametrize("count", [200, 20_000])
@pytest.mark.parametrize("name", TYPES)
def test_a_dead_sensor_has_no_answers_while_it_is_silent(name, count):
    times = T0 + np.r_[:count, 4 * 86_400 : 4 * 86_400 + 50]
    results = summarized(
        TYPES[name] | ({"buckets": 1} if "buckets" in TYPES[name] else {}), times, np.full(len(times), 5)
    )
    if TYPES[name]["type"] != "archive":
        assert seconds(results["silence_start"]) == [T0 + count - 1]
        assert seconds(results["silence_end"]) == [T0 + 4 * 86_400]
    answer = streamkit.query(results, every="1d")
    assert seconds(answer["start"]) == [T0, T0 + 4 * 86_400]
    assert answer["count_low"].to_pylist() == answer["count_high"].to_pylist() == [count, 50]


def test_whole_blocks_answer_without_their_bytes(rng):
    times, values = random_series(rng)
    results = summarized({"type": "archive", "tolerance": 1}, times, values, window="1h")
    answer = streamkit.query(results.drop_columns(["times", "values"]), every="2h")
    assert answer == streamkit.query(results, every="2h")
    assert answer["max_low"] == answer["max_high"]
    assert seconds(streamkit.query(results)["max_time"]) == [times[values.argmax()]]


@pytest.mark.parametrize("name", ["lossless", "archive", "constant", "max-error"])
def test_huge_and_tiny_values_keep_finite_bounds(name):
    values = np.array([1.7e308, 1.7e308, 1.6e308, -1.7e308, 5e-324, 0.0, 1e-310, 3.0])
    times = T0 + np.arange(len(values))
    results = summarized(TYPES[name], times, values)
    for question in ({}, {"every": "3s"}):
        assert assert_holds(streamkit.query(results, above=0, **question), times, values, 0) == len(values)


def test_days_follow_the_local_clock():
    times = int(datetime(2024, 10, 25, 22, tzinfo=UTC).timestamp()) + 3600 * np.arange(73)
    results = summarized(TYPES["lossless"], times, np.arange(73))
    assert streamkit.query(results, every="1d", timezone="Europe/Oslo")["count_low"].to_pylist() == [24, 25, 24]
    assert len(streamkit.read(results, start="2024-10-27", until="2024-10-28", timezone="Europe/Oslo")) == 25


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"every": "1d", "points": 5}, "not both"),
        ({"every": "soon"}, "every: 'soon' is not a duration"),
        ({"every": "1ms"}, "over 5,000,000 intervals"),
        ({"points": 0}, "points must be a whole number"),
        ({"above": "nan"}, "above must be a number"),
        ({"start": "yesterday"}, "from: 'yesterday' is not a time"),
        ({"start": "1701011012345"}, "not between the years"),
        ({"until": "2026"}, "until: '2026' is not a time"),
        ({"start": "2024-02-01", "until": "2024-01-01"}, "later than from"),
        ({"timezone": "Mars/Olympus"}, "unknown time zone"),
    ],
)
def test_a_wrong_question_is_explained(options, message):
    with pytest.raises(UsageError, match=message):
        streamkit.query(summarized(TYPES["lossless"], [T0, T0 + 86_400], [1, 2]), **options)


def test_results_that_cannot_answer_are_explained():
    pipeline = {"summaries": {"s": {"type": "max-error", "value": "v", "buckets": 2}}}
    with pytest.raises(UsageError, match="results of max-error have no times"):
        streamkit.query(streamkit.run(pipeline, data=pa.table({"v": [1, 2]})))
    with pytest.raises(UsageError, match=r"max-error does not offer it.*archive"):
        streamkit.read(summarized(TYPES["max-error"], [T0], [1]))


def test_the_commands_choose_series_and_write_every_format(folder):
    rows = [{"k": f"pump-{i % 3}", "ts": T0 + 3600 * i, "temp": i, "flow": -i} for i in range(96)]
    flags = ["--key", "k", "--time", "ts", "--value", "*"]
    folder.streamkit("summarize", "archive", folder.jsonl("in.jsonl", rows), *flags, "-o", "out.parquet")
    chosen = ["out.parquet", "--key", "*-1", "--field", "temp", "--until", "2023-11-16"]
    (line,) = map(json.loads, folder.streamkit("query", *chosen, "--every", "1d", "--above", 9).stdout.splitlines())
    assert line.pop("mean") == pytest.approx([11.5, 11.5])
    assert line == {
        "summary": "archive",
        "key": "pump-1",
        "field": "temp",
        "start": "2023-11-15T00:00:00Z",
        "end": "2023-11-16T00:00:00Z",
        "count": [8, 8],
        "min": [1, 1],
        "max": [22, 22],
        "above": [5, 5],
        "min_time": "2023-11-15T01:00:00Z",
        "max_time": "2023-11-15T22:00:00Z",
    }
    folder.streamkit("read", *chosen, "-o", "back.parquet")
    assert pq.read_table(folder.path / "back.parquet")["value"].to_pylist() == list(range(1, 24, 3))
    assert "pump-1 temp 2023-11-15 8 1 22 11.5" in " ".join(
        folder.on_a_terminal("query", *chosen, "--every", "1d").split()
    )
    assert "would overwrite" in folder.streamkit("read", "out.parquet", "-o", "out.parquet", status=2).stderr
