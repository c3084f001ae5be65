from contextlib import contextmanager

import anyio
import pytest

from streamkit.api import SECOND, StreamkitError, UsageError
from streamkit.codec import seal, unseal
from streamkit.engine.engine import Engine
from streamkit.runtime.commit_policy import CommitPolicy
from tests.runtime.service.world import T0, Record, World
from tests.runtime.toys import toy_pipeline


@pytest.fixture
def make(tmp_path):
    base = {"key": "k", "time": "ts", "sink": {"file": "out.jsonl"}}
    return lambda **sections: toy_pipeline(tmp_path, **base | sections)


def records(count, value=1.0, key="a"):
    return [Record(key, T0 + i * SECOND, value) for i in range(count)]


async def until(condition):
    with anyio.fail_after(60):
        while not condition():  # noqa: ASYNC110
            await anyio.sleep(0.002)


@contextmanager
def failing(kind, match):
    with pytest.raises((ExceptionGroup, kind)) as caught:
        yield
    assert caught.group_contains(kind, match=match) if caught.type is ExceptionGroup else caught.match(match)


async def test_the_starting_positions_are_committed_before_any_read(make):
    world = World(make(), [records(5)])
    await world.run()
    _, first = world.commits[0]
    assert (first.positions, list(first.entries)) == ({"offset": 0}, ["checkpoint"])


async def test_a_stop_commits_what_was_read_and_leaves_windows_open(make):
    world = World(make(window="1d"), [records(100)], read_seconds=0)  # no commit ever falls due
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: world.run(drain=False))
        await until(lambda: world.reads > 30)
        assert world.supervisor.ready and world.committed_offset(0) < 100
        world.shared.stop()
        assert not world.supervisor.ready
    assert (world.committed_offset(0), world.lines) == (100, [])
    await world.run()
    assert [line["count"] for line in world.lines] == [100]


async def test_an_idle_task_commits_nothing(make):
    world = World(make(window="1d"), [records(10)])
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: world.run(drain=False))
        await until(lambda: world.committed_offset(0) == 10)
        time = world.time
        await until(lambda: world.time > time + 20)  # The silence lets the held records go.
        commits, time = len(world.commits), world.time
        await until(lambda: world.time > time + 20)
        world.shared.stop()
    assert len(world.commits) == commits


async def test_a_stuck_commit_stops_the_reading(make):
    world, freed = World(make(), [records(5000)]), anyio.Event()

    async def stick():
        if world.commits:
            await freed.wait()

    world.before_commit = stick
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(world.run)
        await until(lambda: world.reads)
        await anyio.sleep(0.5)
        assert world.reads < 15
        freed.set()
    assert world.lines[-1]["count"] == 5000


async def test_records_that_wait_for_the_engine_count_as_lag(make):
    world = World(make(), [[]], most=10**6, read_seconds=0)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: world.run(drain=False))
        await until(lambda: world.reads > 5)
        async with world.shared.engines:
            world.partitions[0] += records(7)
            await until(lambda: world.shared.monitor.watches[0].lag == 7)
        world.time += 2
        await until(lambda: world.committed_offset(0) == 7 and not world.shared.monitor.watches[0].lag)
        world.shared.stop()


async def test_silence_closes_a_key_but_never_one_that_keeps_speaking(make):
    world = World(make(idle="3s", window="1d"), [[]], most=10**6)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: world.run(drain=False))
        world.partitions[0].append(Record("silent", T0, 1.0))
        for second in range(60):
            world.partitions[0].append(Record("busy", T0 + second * SECOND, 1.0))
            reads = world.reads
            while world.reads == reads:
                await anyio.lowlevel.checkpoint()
        assert [line["key"] for line in world.lines] == ["silent"]
        world.shared.stop()


async def test_max_state_commits_and_names_the_largest_summary(make):
    empty = {"type": "trace", "value": "v", "where": {"v": {"max": 0}}}
    summaries = {"first": empty, "large": {"type": "trace", "value": "v"}, "last": empty}
    world = World(make(max_state="20kB", summaries=summaries), [records(2000), records(2000, key="b")])
    with failing(StreamkitError, "max_state.*'large'"):
        await world.run()
    assert 1000 < world.committed_offset(0) + world.committed_offset(1) < 4000
    world.pipeline = make(summaries=summaries)
    await world.run()
    assert [line["count"] for line in world.lines if line["final"]] == [2000, 2000]


@pytest.mark.parametrize(("value", "cause"), [(None, "empty or absent"), ("{oops", "not JSON.*offset.*oops")])
async def test_a_useless_backlog_fails_before_any_of_it_is_committed(make, value, cause):
    world = World(make(), [records(400, value, key) for key in "abc"])
    with failing(StreamkitError, f"'s' could use none.*{cause}"):
        await world.run()
    assert [world.committed_offset(task) for task in range(3)] == [0, 0, 0]
    assert world.lines == world.rejected == []
    world.pipeline, world.partitions = make(window="1h"), [records(400, 1.0, key) for key in "abc"]
    await world.run()  # a pipeline that has committed no record may be mended without a reset
    assert sum(line["count"] for line in world.lines) == 1200


async def test_a_useless_trickle_is_counted_across_restarts(make):
    world = World(make(), [records(600, None)])
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: world.run(drain=False))
        await until(lambda: world.committed_offset(0) == 600)
        world.shared.stop()
    world.partitions[0] += records(600, None)
    with failing(StreamkitError, "could use none"):
        await world.run(drain=False)
    assert world.committed_offset(0) == 600


@pytest.mark.parametrize("value", [None, "{oops"])
async def test_a_small_first_drain_that_takes_nothing_is_not_committed(make, value):
    world = World(make(), [records(3, value)])
    with failing(StreamkitError, "could use none"):
        await world.run()
    assert world.committed_offset(0) == 0


async def test_a_first_drain_that_passes_no_filter_is_not_committed(make, caplog):
    world = World(
        make(summaries={"s": {"type": "trace", "value": "v", "where": {"v": {"min": 5}}}}), [records(30)], most=99
    )
    world.read_seconds = 0
    await world.run()
    assert world.committed_offset(0) == 0 and "no summary took any of 30" in caplog.text


@pytest.mark.parametrize("drain", [True, False])
async def test_a_field_may_begin_late_in_a_backlog(make, drain):
    world = World(make(), [records(4000, None) + records(5)], most=500)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: world.run(drain=drain))
        await until(lambda: world.committed_offset(0) == 4005)
        world.shared.stop()


async def test_a_service_runs_on_beside_a_summary_that_has_nothing_yet(make):
    waiting = {"type": "trace", "value": "v", "where": {"v": {"max": 0}}}
    world = World(make(summaries={"s": {"type": "trace", "value": "v"}, "w": waiting}), [records(3000)], most=500)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: world.run(drain=False))
        await until(lambda: world.committed_offset(0) == 3000)
        world.shared.stop()


async def test_the_budget_is_of_all_tasks_and_a_drain_that_exceeds_it_can_be_run_again(make):
    world = World(make(), [records(20, "{oops"), records(200, key="b")], most=2**30)  # One read takes all.
    await world.run()
    world.partitions[0] += records(20, "{oops")
    world.partitions[1] += records(250, key="b")[200:]
    with failing(StreamkitError, "20 of 70 records were rejected.*not JSON.*max_rejected"):
        await world.run()
    assert world.committed_offset(0) == 20
    world.pipeline = make(max_rejected="100%")  # The other task may have committed all of its good records.
    await world.run()
    assert len(world.rejected) == 40


async def test_one_bad_record_does_not_fail_a_later_drain(make):
    world = World(make(), [records(20)])
    await world.run()
    world.partitions[0] += records(1, "{oops")
    await world.run()
    assert len(world.rejected) == 1


async def test_a_service_stops_rather_than_reject_all_that_comes(make):
    world = World(make(), [records(20) + records(1500, "{oops")], most=400)
    with failing(StreamkitError, "1,500 of 1,520"):
        await world.run(drain=False)
    assert world.committed_offset(0) < 1020


async def test_one_useful_task_ends_the_start_up_check_for_all_and_for_good(make):
    world = World(make(), [records(3000, None), records(5, 1.0, "b")], most=10**6)
    await world.run()
    world.partitions = [records(6000, None), records(5, 1.0, "b")]
    await world.run()
    assert sum(line["missing"] for line in world.lines if line["final"]) == 6000


async def test_filtered_records_and_a_few_bad_ones_among_them_do_not_count(make):
    pipeline = make(summaries={"s": {"type": "trace", "value": "v", "where": {"v": {"min": 5}}}})
    world = World(pipeline, [(records(9) + records(1, "{oops")) * 1100], most=2000)
    await world.run()
    assert len(world.rejected) == 1100


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"window": "2m"}, "window was 1m, and is now 2m"),
        ({"window": {"size": "1m", "step": "30s"}}, "1m in steps of 30s"),
        ({"key": None}, 'key was "k", and is now not set'),
        ({"time": {"field": "ts", "unit": "ms"}}, "time was"),
        ({"source": {"file": "other.jsonl"}}, "source was.*other.jsonl"),
    ],
)
async def test_another_pipeline_over_stored_state_is_refused(make, change, named):
    world = World(make(window="1m"), [records(5)])
    await world.run()
    world.pipeline = make(window={"size": "60s", "step": "1m"}, lateness="1s")
    await world.run()
    world.pipeline, commits = make(**{"window": "1m"} | change), len(world.commits)
    with failing(UsageError, f"{named}.*reset"):
        await world.run()
    assert len(world.commits) == commits


@pytest.mark.parametrize(
    ("damage", "cause"),
    [(lambda data: data[:-1], "damaged"), (lambda data: seal(unseal(data) | {"version": 3}), "newer")],
)
async def test_an_unreadable_checkpoint_is_refused(make, damage, cause):
    world = World(make(), [records(5)])
    await world.run()
    world.entries[0]["checkpoint"] = damage(world.entries[0]["checkpoint"])
    with failing(UsageError, cause):
        await world.run()


async def test_one_batch_that_closes_many_windows_is_committed_in_pieces_and_can_be_stopped(make, monkeypatch):
    monkeypatch.setattr("streamkit.runtime.commit_policy._OUTPUT_BYTES", (2**20, 2**20))
    summaries = {"s": {"type": "max-error", "value": "v", "buckets": 2}}
    sparse = [Record("a", T0 + i * 7200 * SECOND, 1.0) for i in range(400)]
    world = World(make(window={"size": "1h", "step": "1m"}, idle="3000d", summaries=summaries), [sparse], most=10**6)

    async def stop_at_the_first_output():
        if world.commits:
            world.shared.stop()

    world.before_commit = stop_at_the_first_output
    await world.run()
    assert 0 < len(world.lines) < 60 * 300 and world.committed_offset(0) == 400
    world.before_commit = None
    await world.run()
    assert len({line["id"] for line in world.lines}) == len(world.lines) == 60 * 400
    assert max(len(commit.writes.get("results", ())) for _, commit in world.commits) < 10_000


async def test_a_stop_during_the_tick_before_a_batch_leaves_that_batch_unread(make, monkeypatch):
    world = World(make(window="1d"), [records(5)], most=10**6)
    tick = Engine.tick

    def stopping_tick(engine, now, quiet):
        if world.reads_with_records == 2:
            monkeypatch.setattr(CommitPolicy, "full", True)
            anyio.from_thread.run_sync(world.shared.stop)
        yield from tick(engine, now, quiet)

    monkeypatch.setattr(Engine, "tick", stopping_tick)
    monkeypatch.setattr(CommitPolicy, "due", lambda *_: False)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: world.run(drain=False))
        await until(lambda: world.reads > 5)
        world.partitions[0] = records(12)
    monkeypatch.undo()
    assert world.committed_offset(0) == 5
    await world.run()
    assert [line["count"] for line in world.lines] == [12]
