import gc
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from streamkit.api import Records, StreamkitError, UsageError
from streamkit.engine.executor import ExecutorLostError, LocalExecutor, Place
from streamkit.runtime.pool import Pool
from tests.folder import eventually
from tests.runtime import toys


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    summaries = {"s": {"type": "pooled-trace", "value": "v", "rows": 10}, "here": {"type": "trace", "value": "v"}}
    return toys.toy_pipeline(tmp_path_factory.mktemp("pool"), summaries=summaries)


@pytest.fixture(scope="module")
def pool(pipeline):
    with Pool(pipeline, cores=2) as pool:
        yield pool


def start(host, pipeline, name="s"):
    return host.start(pipeline.summaries[name].kind, pipeline.summaries[name].settings, Place(name, None, None))


def records(values, first=0):
    return Records(first, {"data": np.array(values, float)})


def process_of(handle):
    return handle.snapshot()({})["process"]


def test_a_worker_gives_what_this_process_would(pool, pipeline, rng):
    remote, local, batch = start(pool, pipeline), start(LocalExecutor(), pipeline), records(rng.normal(size=200))
    assert list(remote.update(batch)) == local.update(batch)
    assert remote.ending() == local.ending()
    assert remote.pack(frozenset({"0"})) == local.pack({"0"})
    state, chunks, _ = remote.pack(frozenset())
    spec = pipeline.summaries["s"]
    assert pool.restore(spec.kind, spec.settings, 1, state, chunks).ending() == local.ending()
    with pytest.raises(UsageError, match="a newer release of the plugin"):
        pool.restore(spec.kind, spec.settings, 2, state, chunks)


def test_only_pooled_types_leave_the_process(pool, pipeline, tmp_path, monkeypatch):
    monkeypatch.setattr(toys.Trace, "snapshot", toys.PooledTrace.snapshot)
    assert process_of(start(pool, pipeline, "here")) == os.getpid() != process_of(start(pool, pipeline))
    monkeypatch.delattr("subprocess.Popen")
    with Pool(plain := toys.toy_pipeline(tmp_path)) as idle:
        assert process_of(start(idle, plain)) == os.getpid()


def test_promised_rows_outlive_their_handle(pool, pipeline):
    handle = start(pool, pipeline)
    rows = handle.update(records(range(25)))
    handle.close()
    start(pool, pipeline).ending()
    assert [row.position for row in rows] == [0, 10, 20]


def test_a_plugins_exception_is_named_and_the_worker_lives(pool, pipeline):
    handle = start(pool, pipeline)
    with pytest.raises(StreamkitError, match=r"ZeroDivisionError: as asked \(\S*toys.py, line \d+\)"):
        list(handle.update(records([toys.RAISE])))
    with pytest.raises(ValueError, match="a bad request"):
        handle.snapshot()({"bad": True})
    assert handle.ending().summary.count == 0


def test_queries_and_updates_do_not_wait_for_each_other(pipeline):
    with ThreadPoolExecutor() as threads, Pool(pipeline, cores=2) as pool:
        handle = start(pool, pipeline)
        handle.update(records([1, 2, 3]))
        query = handle.snapshot()
        slow = threads.submit(query, {"sleep": 300})
        list(handle.update(records([4], 3)))
        handle.update(records([toys.SLEEP], 4))
        assert query({})["count"] == 3
        other = start(pool, pipeline)  # goes to a second worker, which the first does not hold up
        assert process_of(other) not in (query({})["process"], os.getpid())
        assert not slow.done()


def test_forgotten_handles_free_their_worker(pool, pipeline):
    gc.collect()
    kept, forgotten = start(pool, pipeline), start(pool, pipeline)
    freed = process_of(forgotten)
    del forgotten
    assert process_of(start(pool, pipeline)) == freed != process_of(kept)


def test_a_dead_worker_is_lost_and_replaced(pool, pipeline):
    handle = start(pool, pipeline)
    os.kill(process_of(handle), signal.SIGKILL)
    eventually(lambda: pool.deaths == 1)
    with pytest.raises(ExecutorLostError, match="Killed"):
        handle.ending()
    with pytest.raises(ExecutorLostError):
        list(start(pool, pipeline).update(records([toys.DIE])))
    assert start(pool, pipeline).ending().summary.count == 0
    assert pool.deaths == 2
