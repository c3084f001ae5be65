"""What a commit stores, and what becomes of it when the pipeline or a plugin changes."""

import numpy as np
import pytest

from streamkit.api import SECOND, Buffering, StreamkitError, UsageError
from streamkit.engine import operator
from tests.engine.recording import NOW, Driver, Echo, OrderedRecorder, pipeline_of, registry_of

ORDERED = {"type": "ordered", "value": "v"}


def readings(values, first=0, key="a"):
    return [
        {"k": key, "t": NOW - 10**5 * SECOND + i * SECOND, "v": v, "offset": i} for i, v in enumerate(values, first)
    ]


def started(values, **sections):
    driver = Driver(pipeline_of(**{"key": "k", "summaries": {"s": ORDERED}} | sections))
    driver.step(readings(values))
    driver.tick()
    return driver


def test_a_commit_writes_only_the_new_chunks_and_nothing_if_only_time_has_passed():
    driver = started(range(400))
    assert sum("/chunks/" in name for name in driver.engine.changes()) == 100
    driver.tick(SECOND)
    assert driver.engine.changes() == {}
    driver.step(readings(range(4), first=400))
    driver.tick()
    assert sum("/chunks/" in name for name in driver.engine.changes()) == 1


def test_many_series_make_a_few_entries_and_the_log_stays_short():
    driver = Driver(pipeline_of(key="k", time="t", window="1h", summaries={"s": {"type": "bulk", "value": "v"}}))
    for second in range(4):
        driver.step([readings([1], second, str(key))[0] for key in range(2000)])
        changes = driver.engine.changes()
        assert sum(entry is not None for entry in changes.values()) <= 7
        driver.stored |= changes
    assert driver.engine.state_bytes() < 2000 * 1024
    for second in range(4, 60):
        driver.step(readings([1], second, "7"))
        assert len(driver.commit()) < 100


@pytest.mark.parametrize("change", [{"most": 50}, {"where": {"k": "a"}}, {"type": "recorder"}])
def test_a_changed_summary_is_closed_with_its_held_records_and_others_go_on(change):
    stored = started([1, 2], time="t", summaries={"s": ORDERED, "same": ORDERED, "gone": ORDERED}).commit()
    pipeline = pipeline_of(key="k", time="t", summaries={"s": ORDERED | change, "same": ORDERED, "new": ORDERED})
    driver = Driver(pipeline, stored=stored)
    assert len(driver.step(readings([3], first=2))) == 2
    driver.commit()
    driver.restart()
    driver.drain()
    assert sorted((line["summary"], line["part"], line["result"]["values"]) for line in driver.lines) == [
        ("gone", "0@0", [1, 2]),
        ("new", "0@2", [3]),
        ("s", "0@0", [1, 2]),
        ("s", "0@2", [3]),
        ("same", "0@0", [1, 2, 3]),
    ]
    assert list(driver.commit()) == ["engine"]


def test_a_new_override_ends_only_the_series_of_its_key():
    driver = started([1], time="t")
    driver.step(readings([2], first=1, key="b"))
    summaries = {"s": ORDERED | {"overrides": {"b": {"most": 50}}}}
    (line,) = Driver(pipeline_of(key="k", time="t", summaries=summaries), stored=driver.commit()).tick()
    assert (line["key"], line["final"], line["settings"]["most"]) == ("b", True, 1e9)


def test_state_of_an_older_plugin_is_migrated_and_stored_anew():
    class Newer(OrderedRecorder):
        state_version = 2

        @classmethod
        def migrate(cls, state, version):
            for chunk in state["chunks"]:
                chunk.content["values"] = [-value for value in chunk.content["values"]]
            return state

    pipeline = pipeline_of(registry_of(Newer), key="k", summaries={"s": ORDERED})
    driver = Driver(pipeline, stored=started([1, 2, 3, 4]).commit())
    driver.step(readings([5], first=4))
    stored = driver.commit()
    assert Driver(pipeline, stored=stored).drain()[0]["result"]["values"] == [-1, -2, -3, -4, 5]
    with pytest.raises(UsageError, match="newer release"):
        Driver(pipeline_of(key="k", summaries={"s": ORDERED}), stored=stored)


def test_damaged_or_absent_entries_are_refused():
    driver = started(range(15), time="t")
    stored = driver.commit()
    for name, entry in stored.items():
        with pytest.raises(UsageError, match="stored state"):
            Driver(driver.pipeline, stored=stored | {name: entry[:-1]})
        with pytest.raises(UsageError, match="absent"):
            Driver(driver.pipeline, stored={other: stored[other] for other in stored if other != name})


@pytest.mark.parametrize("seed", range(4))
def test_held_and_late_vectors_keep_their_keys_length_and_may_be_missing(seed):
    rng = np.random.default_rng(seed)
    points = [None if i < 4 or rng.random() < 0.2 else [float(i)] * (2 + i % 2) for i in range(60)]
    times = NOW - 1000 * SECOND + np.r_[20:60, 0:20] * SECOND
    records = [{"k": "ab"[i % 2], "t": times[i], "p": point, "offset": i} for i, point in enumerate(points)]
    driver = Driver(pipeline_of(key="k", time="t", summaries={"s": {"type": "points", "point": "p"}}), rng)
    for start in range(0, 60, seed + 1):
        driver.step(records[start : start + seed + 1])
    driver.drain()
    for parity, key in enumerate("ab"):
        lines = [line for line in driver.lines if line["key"] == key]
        assert sorted(point for line in lines for point in line["result"]["values"]) == [
            *filter(None, points[parity::2])
        ]
        assert sum(line["missing"] for line in lines) == points[parity::2].count(None)


def test_bounded_input_with_too_many_keys_meets_max_state():
    driver = Driver(pipeline_of(key="k", max_state="100KB", summaries={"s": ORDERED}), bounded=True)
    with pytest.raises(StreamkitError, match="1,000 open summaries of 1,000 keys need more memory than the max_state"):
        driver.step([readings([1], key=str(key))[0] for key in range(1000)])


def test_sliding_windows_cannot_multiply_one_batch_far_beyond_max_state(monkeypatch):
    monkeypatch.setattr(operator, "ASSIGNMENTS", 600)
    sections = {"window": {"size": "1h", "step": "1m"}, "lateness": "0s", "max_state": "1MB"}
    driver = Driver(pipeline_of(key="k", time="t", summaries={"s": ORDERED}, **sections))
    with pytest.raises(StreamkitError, match="max_state"):
        driver.step([readings([1], key=str(key))[0] for key in range(1000)])
    assert driver.engine.state_bytes() < 1.5e6


class Wide(Echo):
    @classmethod
    def buffering(cls, settings):
        return Buffering(records=4, row_items=2**15)


@pytest.mark.parametrize("bounded", [False, True])
@pytest.mark.parametrize("window", [None, "30s", {"records": 25}, {"size": "30s", "step": "10s"}])
def test_large_rows_come_in_small_outputs_and_are_the_same(rng, bounded, window):
    records = [record | {"k": "abc"[record["v"] % 3]} for record in readings(range(240))]
    sections = {"key": "k", "time": "t", "summaries": {"s": {"type": "echo", "value": "v"}}}
    found = []
    for kind in (Echo, Wide):
        pipeline = pipeline_of(registry_of(kind), **sections, **({"window": window} if window else {}))
        driver = Driver(pipeline, None if bounded else rng, bounded=bounded)
        driver.step(records)
        driver.drain()
        found.append(sorted(driver.lines, key=lambda line: line["id"]))
    assert found[0] == found[1] and len(found[0]) >= 240
    assert max(len(output.results) for output in driver.outputs) <= 36


@pytest.mark.parametrize("keys", [3, 40])
def test_keys_that_return_after_all_were_forgotten_keep_their_own_records(keys):
    driver = Driver(pipeline_of(key="k", idle="1s", summaries={"s": ORDERED}))
    for turn, order in enumerate((range(keys), reversed(range(keys)))):
        driver.step([readings([key], turn * keys + i, str(key))[0] for i, key in enumerate(order)])
        driver.tick(2 * SECOND)
        driver.commit()
    found = sorted((int(line["key"]), line["result"]["values"]) for line in driver.lines if line["final"])
    assert found == [(key, [key]) for key in range(keys) for _ in range(2)]


def test_a_silent_key_closes_however_often_the_service_restarts():
    driver = Driver(pipeline_of(key="k", idle="160s", summaries={"s": ORDERED}))
    driver.step(readings([1, 2], 0, "a"))
    for seconds in range(1, 400):
        if any(line["final"] for line in driver.tick(SECOND)):
            break
        driver.commit()
        if seconds % 25 == 0:
            driver.restart()
    assert 160 <= seconds <= 160 * 25 // 15  # Each run of 25 seconds forgets fewer than 10.
