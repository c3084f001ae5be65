import pytest

from streamkit.api import SECOND, UsageError
from streamkit.engine.host import LocalHost
from streamkit.engine.live import LiveEngine
from tests.engine.recording import OrderedRecorder, batch_of, pipeline_of, registry_of

NOW = 1_700_000_000 * SECOND
ORDERED = {"type": "ordered", "value": "v"}


def feed(engine, pipeline, values, first=0, key="a"):
    records = [
        {"k": key, "t": NOW - 1000 * SECOND + i * SECOND, "v": v, "offset": i} for i, v in enumerate(values, first)
    ]
    return engine.step(batch_of(pipeline, records), NOW)


def started(values, **sections):
    pipeline = pipeline_of(**{"key": "k", "summaries": {"s": ORDERED}} | sections)
    engine = LiveEngine(pipeline, LocalHost(), {})
    feed(engine, pipeline, values)
    return engine, pipeline


def test_open_summaries_are_written_when_they_changed_and_keep_their_id():
    engine, pipeline = started([1, 2], emit_every="5s")
    assert engine.tick(NOW, 0).lines == engine.tick(NOW + 4 * SECOND, 0).lines == []
    (early,) = engine.tick(NOW + 5 * SECOND, 0).lines
    assert engine.tick(NOW + 10 * SECOND, 0).lines == []
    feed(engine, pipeline, [3], first=2)
    (late,) = engine.drain().lines
    assert (early["final"], early["count"], late["final"], late["count"]) == (False, 2, True, 3)
    assert early["id"] == late["id"]


def test_only_time_spent_caught_up_counts_as_silence():
    engine, _ = started([1], idle="1m", emit_every="100d")
    assert engine.tick(NOW, 0).lines == engine.tick(NOW + 86_400 * SECOND, 59 * SECOND).lines == []
    assert [line["final"] for line in engine.tick(NOW + 86_401 * SECOND, SECOND).lines] == [True]


def test_a_commit_writes_only_new_chunks_of_changed_keys():
    engine, pipeline = started(range(400))
    feed(engine, pipeline, range(400), key="b")
    assert len(engine.changes()) > 200
    assert engine.changes() == {}
    feed(engine, pipeline, range(4), first=400)
    assert sorted(name[0] for name in engine.changes()) == ["c", "k", "p", "t"]
    assert engine.largest() == "s"


@pytest.mark.parametrize("change", [{"most": 50}, {"where": {"k": "a"}}, {"type": "recorder"}])
def test_a_changed_summary_is_closed_with_its_held_records_and_others_go_on(change):
    engine, _ = started([1, 2], time="t", summaries={"s": ORDERED, "same": ORDERED, "gone": ORDERED})
    pipeline = pipeline_of(key="k", time="t", summaries={"s": ORDERED | change, "same": ORDERED, "new": ORDERED})
    engine = LiveEngine(pipeline, LocalHost(), engine.changes())
    lines = feed(engine, pipeline, [3], first=2).lines + engine.drain().lines
    assert sorted((line["summary"], line["part"], line["result"]["values"]) for line in lines) == [
        ("gone", "0@0", [1, 2]),
        ("new", "0@2", [3]),
        ("s", "0@0", [1, 2]),
        ("s", "0@2", [3]),
        ("same", "0@0", [1, 2, 3]),
    ]


def test_state_of_an_older_plugin_is_migrated_and_stored_anew():
    class Newer(OrderedRecorder):
        state_version = 2

        @classmethod
        def migrate(cls, state, version):
            for chunk in state["chunks"]:
                chunk.content["values"] = [-value for value in chunk.content["values"]]
            return state

    stored = started([1, 2, 3, 4])[0].changes()
    pipeline = pipeline_of(registry_of(Newer), key="k", summaries={"s": ORDERED})
    engine = LiveEngine(pipeline, LocalHost(), stored)
    feed(engine, pipeline, [5], first=4)
    stored |= engine.changes()
    assert LiveEngine(pipeline, LocalHost(), stored).drain().lines[0]["result"]["values"] == [-1, -2, -3, -4, 5]
    with pytest.raises(UsageError, match="newer release"):
        LiveEngine(pipeline_of(key="k", summaries={"s": ORDERED}), LocalHost(), stored)


def test_damaged_or_absent_entries_are_refused():
    engine, pipeline = started(range(5))
    stored = engine.changes()
    for name, entry in stored.items():
        with pytest.raises(UsageError, match="stored state"):
            LiveEngine(pipeline, LocalHost(), stored | {name: entry[:-1]})
        if name[0] in "pc":
            with pytest.raises(UsageError, match="absent"):
                LiveEngine(pipeline, LocalHost(), {other: stored[other] for other in stored if other != name})


def test_held_records_may_lack_their_vector():
    pipeline = pipeline_of(time="t", summaries={"s": {"type": "points", "point": "p"}})
    engine = LiveEngine(pipeline, LocalHost(), {})
    for i, point in enumerate([None, None, [1, 2], None, [3, 4]]):
        engine.step(batch_of(pipeline, [{"t": NOW + i, "p": point, "offset": i}]), NOW)
    (line,) = engine.drain().lines
    assert (line["result"]["values"], line["missing"]) == ([[1, 2], [3, 4]], 3)
