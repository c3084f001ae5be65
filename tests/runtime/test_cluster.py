"""Bounded runs on one real Dask cluster of two processes, held against the same run in one process."""

import json
import os
import signal
import socket
import sys

import anyio
import dask
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client

from streamkit.api import StreamkitError, UsageError
from streamkit.config.load import load
from streamkit.runtime.cluster import connection, run
from streamkit.runtime.cluster.cells import Cells, Sample
from streamkit.runtime.cluster.connection import local_cluster
from streamkit.runtime.runner import Runner
from streamkit.windows import TimeWindows
from tests.folder import eventually
from tests.runtime.running import run_file

pytestmark = pytest.mark.xdist_group("cluster")

SHAPE = {"type": "max-error", "value": "v", "buckets": 4}
TIMED = {"key": "k", "time": "ts"}
CENTERS = {"type": "k-center", "k": 3}


@pytest.fixture(scope="module")
def client():
    with local_cluster(2, secure=False) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(run, "CHUNK_BYTES", 60_000)


@pytest.fixture
def days(folder, rng):
    """Unsorted files that overlap, with equal times, one key that has half of all, and faults of each kind."""
    for day in range(4):
        records = [
            {"k": f"k{rng.integers(20) * (i % 2)}", "ts": 1_700_000_000 + day * 3000 + int(rng.integers(600)) * 10}
            | {"v": rng.normal(), "w": rng.normal(), "note": "text", "p": rng.normal(size=2 + (day == 3)).tolist()}
            for i in range(800)
        ]
        records[5]["v"], records[6]["v"], records[7]["ts"], records[8]["k"] = "high", None, "soon", None
        folder.write(f"in/{day}.jsonl", "".join(f"{json.dumps(record)}\n" for record in records) + "{broken\n")


def pipeline(folder, **sections):
    defaults = {"source": {"file": "in"}, "summaries": {"shape": SHAPE}, "sink": {"file": "out.jsonl"}}
    return folder.path / folder.pipeline(**defaults | sections)


def written(folder):
    paths = [folder.path / name for name in ("out.jsonl", "out.rejected.jsonl")]
    return [sorted(path.read_text().splitlines()) for path in paths if path.exists()]


CASES = {
    "windows": TIMED | {"window": "10m", "summaries": {"shape": SHAPE, "all": {"type": "archive", "value": "w"}}},
    "one key": {"time": "ts", "window": "10m"},
    "windows larger than a cell": TIMED | {"window": "2h"},
    "sliding": TIMED | {"window": {"size": "1h", "step": "20m"}},
    "counted": TIMED | {"window": {"records": 70}},
    "no window": TIMED | {"summaries": {"shape": SHAPE, "all": {"type": "archive", "value": "w"}}},
    "no time": {"key": "k"},
    "globs and filters": TIMED
    | {
        "source": {"file": "in", "until": 1_700_010_000},
        "window": "1h",
        "summaries": {"shape": SHAPE | {"value": "*", "overrides": {"k3": {"buckets": 2}, "none": {"buckets": 2}}}},
    },
    "the first vector decides the length": TIMED
    | {"window": "10m", "max_rejected": "50%", "summaries": {"centers": CENTERS | {"point": "p"}}},
    "scales": {"time": "ts", "summaries": {"centers": CENTERS | {"point": ["v", "w*"], "scale": "auto"}}},
}


@pytest.mark.parametrize("case", CASES)
def test_the_results_are_those_of_one_process(client, folder, days, case):
    file = pipeline(folder, **CASES[case])
    totals, expected = run_file(file), written(folder)
    assert totals.records == 3204 and len(expected) == 2 and all(expected)
    assert run_file(file, dask=client.scheduler.address) == totals
    assert written(folder) == expected


def test_a_file_of_many_chunks_outlasts_the_death_of_workers(client, folder, rng):
    count = 500_000
    columns = {"k": rng.integers(3, size=count), "ts": 1_700_000_000 + np.arange(count), "v": rng.normal(size=count)}
    pd.DataFrame(columns).to_csv(folder.path / "in.csv", index=False)
    file = pipeline(folder, source={"file": "in.csv"}, window="1d", **TIMED)
    run_file(file)
    expected, calls, killed = written(folder), [], []

    def kill(stage, done, total):
        calls.append(stage)
        if calls.count(stage) == 2:
            held, pids = client.has_what(), client.run(os.getpid, on_error="ignore")
            killed.append(stage)
            os.kill(pids[max(pids, key=lambda worker: len(held.get(worker, ())))], signal.SIGKILL)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run, "CHUNK_BYTES", 2**21)
        run_file(file, dask=client.scheduler.address, progress=kill)
    assert killed == ["Reading", "Summarizing"] and written(folder) == expected
    client.wait_for_workers(2)


@pytest.mark.parametrize(
    "sections",
    [
        {"max_rejected": "0.1%"},
        {"source": {"file": "in/0.jsonl"}, "summaries": {"shape": SHAPE | {"value": "absent"}}},
        {"summaries": {"shape": SHAPE | {"value": "absent*"}}},
    ],
)
def test_a_run_fails_as_in_one_process_and_leaves_the_output(client, folder, days, sections):
    folder.write("out.jsonl", "earlier\n")
    failures = []
    for address in (None, client.scheduler.address):
        with pytest.raises(StreamkitError) as caught:
            run_file(pipeline(folder, **TIMED | sections), dask=address)
        failures.append((caught.value.status, str(caught.value).partition("the commonest")[0]))
    assert failures[0] == failures[1] and written(folder) == [["earlier"]]


def test_a_worker_with_another_version_is_named(client, folder, days):
    folder.write("site/streamkit_summaries-9.9.dist-info/METADATA", "Name: streamkit-summaries\nVersion: 9.9\n")
    site, worker = str(folder.path / "site"), next(iter(client.nthreads()))
    client.run(lambda: sys.path.insert(0, site), workers=[worker])
    try:
        with pytest.raises(StreamkitError, match=f"worker at {worker} has streamkit-summaries 9.9"):
            run_file(pipeline(folder), dask=client.scheduler.address)
    finally:
        client.run(lambda: sys.path.remove(site), workers=[worker])


def test_a_local_cluster_listens_on_loopback_and_serves_no_page(client):
    processes = map(psutil.Process, [os.getpid(), *client.run(os.getpid).values()])
    assert {c.laddr.ip for p in processes for c in p.net_connections() if c.status == "LISTEN"} == {"127.0.0.1"}
    with socket.create_connection(("127.0.0.1", client.cluster.scheduler.http_server.port)) as connection:
        connection.sendall(b"GET /status HTTP/1.0\r\n\r\n")
        assert b" 404 " in connection.recv(100)


def test_the_command_starts_a_cluster_of_its_own(folder, days):
    file = pipeline(folder, window="1h", **TIMED)
    alone, expected = folder.streamkit("run", file), written(folder)
    assert folder.streamkit("run", file, "--dask", "local").stderr == alone.stderr
    assert written(folder) == expected


def test_what_stands_in_the_way_gets_one_message(folder, days, monkeypatch):
    file = pipeline(folder)
    with socket.socket() as closed, dask.config.set({"distributed.comm.timeouts.connect": "1s"}):
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(StreamkitError, match="cannot connect to the Dask scheduler"):
            run_file(file, dask=f"tcp://{address}")
        with pytest.raises(StreamkitError, match="certificates"):
            run_file(file, dask=f"tls://{address}")
    with pytest.raises(UsageError, match="takes `local`, or an address"):
        run_file(file, dask="")
    with pytest.raises(UsageError, match="bounded run over files"):
        anyio.run(Runner(load(file, live=True), dask="local").run)
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(UsageError, match=r"streamkit-summaries\[dask\]"):
        run_file(file, dask="local")
    assert not written(folder)


def test_ctrl_c_ends_a_local_cluster_and_leaves_nothing(folder, days):
    process = folder.start("run", pipeline(folder, **TIMED), "--dask", "local")
    workers = eventually(lambda: len(found := psutil.Process(process.pid).children()) > 1 and found)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130 and "Traceback" not in folder.log(process)
    eventually(lambda: not any(each.is_running() and each.status() != "zombie" for each in workers))
    assert not written(folder) and not list(folder.path.glob(".streamkit-*"))


def test_a_cluster_without_workers_ends_the_run(folder, days, monkeypatch):
    monkeypatch.setattr(connection, "STALL_SECONDS", 0)
    with local_cluster(0, secure=False) as cluster, pytest.raises(StreamkitError, match="has had no worker"):
        run_file(pipeline(folder), dask=cluster.scheduler_address)


def test_a_scheduler_that_goes_away_ends_the_run(folder, days):
    with local_cluster(1, secure=False) as cluster, dask.config.set({"distributed.comm.timeouts.connect": "2s"}):
        with pytest.raises(StreamkitError, match="went away"):
            run_file(pipeline(folder), dask=cluster.scheduler_address, progress=lambda *_: cluster.close())
        assert not written(folder)


@pytest.mark.parametrize("spread", [1, 100_000])
def test_one_huge_key_is_cut_into_even_cells_and_between_windows_where_it_can(rng, spread):
    times, hashes = rng.integers(spread, size=(50, 2000)), np.zeros(2000, np.int64)
    cells = Cells([Sample(hashes[:64], own[:64], 2000 / 64) for own in times], 4, 5000, TimeWindows(100))
    owners = np.array([cells.of(chunk, hashes, own) for chunk, own in enumerate(times)])
    assert np.bincount(owners.ravel()).max() <= 8000
    assert (np.diff(owners.ravel()[times.ravel().argsort(kind="stable")]) >= 0).all()
    assert set(cells.shards[0].clean) == {spread > 1} and not (cells.shards[0].times % 100).any()
