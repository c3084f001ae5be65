"""Kafka to Kafka on a real broker, which shares the machine. Every command is timed whole, with a warm cache."""

import asyncio
import json
import resource
import subprocess
import sys
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event
from typing import Any, NamedTuple

import polars as pl
from aiokafka import AIOKafkaProducer

from benchmarks.harness import PEER_PYTHON, ROOT, STREAMKIT, Figure, best_of, command, speed
from benchmarks.readings import readings
from benchmarks.service import PARTITIONS, SOURCE, Service, feed
from deploy.kafka.broker import Cluster
from tests.kafka.outside import Outside

PEERS = ROOT / "benchmarks/peers"
WORK = "Hourly `max-error`, 16 buckets, 3 M records, 100 keys, Kafka to Kafka, exactly once"
RECORDS, KEYS = 3_000_000, 100
MANY_KEYS = 10_000
SLOW_KEYS, SLOW_SECONDS = (1000, 10_000), 60
_COST = {"lower_is_better": True, "section": "growth"}

Extremes = list[tuple[str, float, float, int]]


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float


def run() -> Iterator[Figure]:
    with TemporaryDirectory() as name, Cluster(Path(name), fast=True) as cluster:
        bench = _Bench(Path(name), cluster.servers, readings(RECORDS, KEYS))
        one = bench.ours()
        ours = one.seconds
        yield speed(WORK, "a bare aiokafka `getmany` loop, the limit", ours, bench.bare(), 0.4, 0.8)
        yield speed(WORK, "Bytewax, at least once, only min, max and count, best of two", ours, bench.bytewax(), 2, 4)
        seconds, share = bench.quix(limit=30 * ours)
        quix = speed(WORK, "Quix Streams, two instances, likewise folding, one run", ours, seconds, 10, 30)
        cut_short = f"{quix.detail}; a lower bound, since it was stopped with {share:.0%} of its results written"
        yield quix if share == 1 else replace(quix, detail=cut_short)
        two, single = bench.ours(replicas=2).seconds, bench.ours(key="sensor").seconds
        yield speed(f"{WORK}, two replicas", "one replica, on the same cores", two, ours, None, None)
        yield speed(f"{WORK}, `key` a field, so one task", "`key: kafka.key`", single, ours, None, None)
        yield from _costs(Path(name), cluster.servers, one.cpu_seconds)
    yield from map(_slow_keys, SLOW_KEYS)


def _costs(folder: Path, servers: str, whole: float) -> Iterator[Figure]:
    """For sizing. Starting a process is measured on a small topic, and taken off."""
    start = _Bench(folder, servers, readings(10 * KEYS, KEYS)).ours().cpu_seconds
    many = _Bench(folder, servers, readings(10 * MANY_KEYS, MANY_KEYS)).ours().cpu_seconds
    work, detail = "Kafka to Kafka, `max-error`", "{:.3g} s of CPU, of which {:.3g} s to start"
    each = (whole - start) / RECORDS
    yield Figure(f"{work}: µs of CPU for a record", "", 1e6 * each, detail=detail.format(whole, start), **_COST)
    window = (many - start) / MANY_KEYS - 10 * each
    detail = f"{MANY_KEYS:,} keys of ten records: " + detail.format(many, start)
    yield Figure(f"{work}: µs of CPU to open, store and close a window", "", 1e6 * window, detail=detail, **_COST)


def _slow_keys(keys: int) -> Figure:
    """For sizing: one replica, and keys that each speak once a second. With more keys it commits less often."""
    with TemporaryDirectory() as name, Cluster(Path(name), fast=True) as cluster, ThreadPoolExecutor(1) as threads:
        kafka, done = Outside(cluster.servers), Event()
        kafka.create(SOURCE, PARTITIONS)
        shape = {"type": "max-error", "value": "v", "buckets": 16}
        service = Service(Path(name), cluster.servers, "slow", "1h", {"shape": shape})
        feeding = threads.submit(feed, cluster.servers, done, keys, 1, 86_400)
        try:
            service.start()
            time.sleep(SLOW_SECONDS / 2)
            before = service.metrics()
            time.sleep(SLOW_SECONDS)
            after = service.metrics()
        finally:
            done.set()
            service.stop()
        assert service.drained(kafka) == {"shape": feeding.result()[0]}, "records were lost or repeated"
    cpu, records, commits = (
        after[name] - before[name]
        for name in ("process_cpu_seconds_total", "streamkit_records_total", "streamkit_commit_seconds_count")
    )
    between = SLOW_SECONDS * PARTITIONS / commits
    assert records > keys * (SLOW_SECONDS - 2 * between - 2), "the service or its producer did not keep up"
    detail = (
        f"{cpu / SLOW_SECONDS:.2g} cores, {after['process_resident_memory_bytes'] / 1e6:.0f} MB, "
        f"a commit every {between:.2g} s"
    )
    work = f"Kafka to Kafka, `max-error`: µs of CPU for a second in which one of {keys:,} keys speaks"
    return Figure(work, "", 1e6 * cpu / (keys * SLOW_SECONDS), detail=detail, **_COST)


class _Bench:
    def __init__(self, folder: Path, servers: str, table: pl.DataFrame) -> None:
        self._folder, self._servers, self._kafka = folder, servers, Outside(servers)
        self._source = self._topic(PARTITIONS)
        asyncio.run(_produce(servers, self._source, table))
        self._expected = _extremes(table)
        last_hour = table["ts"].max() // 3600 * 3600
        self._closed = _extremes(table.filter(pl.col("ts") < last_hour))

    def _topic(self, partitions: int = 1) -> str:
        self._kafka.create(topic := f"bench-{uuid.uuid4().hex[:8]}", partitions)
        return topic

    def _checked(self, work: Callable[[str], object], result: Callable[[Any], tuple]) -> Cost:
        """Of one run into a new topic."""
        sink, before = self._topic(), _cpu_of_children()
        cost = Cost(best_of(lambda: work(sink), 1)[0], _cpu_of_children() - before)
        assert sorted(map(result, self._kafka.lines(sink))) == self._expected, "the results are wrong"
        return cost

    def ours(self, *, replicas: int = 1, key: str = "kafka.key") -> Cost:
        def drain(sink: str) -> None:
            pipeline = {
                "name": sink,
                "source": {"kafka": {"servers": self._servers, "topic": self._source}},
                "key": key,
                "time": "ts",
                "window": "1h",
                "summaries": {"shape": {"type": "max-error", "value": "value", "buckets": 16}},
                "sink": {"kafka": {"topic": sink}},
                "http": False,
            }
            (path := self._folder / "hourly.yaml").write_text(json.dumps(pipeline))
            _finish([_start([STREAMKIT, "run", path, "--drain"]) for _ in range(replicas)])

        def result(line: dict) -> tuple:
            buckets = line["result"]["buckets"]
            return line["key"], min(b["min"] for b in buckets), max(b["max"] for b in buckets), line["count"]

        return min(self._checked(drain, result) for _ in range(3))

    def bare(self) -> float:
        arguments = [sys.executable, PEERS / "getmany_kafka.py", self._servers, self._source, str(RECORDS)]
        return best_of(lambda: command(arguments))[0]

    def bytewax(self) -> float:
        """With one worker: two were slower, as threads and as processes."""

        def once(sink: str) -> None:
            places = ["env", f"SERVERS={self._servers}", f"SOURCE={self._source}", f"SINK={sink}"]
            _finish([_start([*places, PEER_PYTHON, "-m", "bytewax.run", "bytewax_kafka:flow"])])

        return min(self._checked(once, tuple).seconds for _ in range(2))

    def quix(self, limit: float) -> tuple[float, float]:
        """Its seconds, and the share of its work that it did within the limit.

        It has no end of input, so it is timed until it has committed every hour but the last.
        """
        sink, began = self._topic(), time.perf_counter()
        script = [PEER_PYTHON, PEERS / "quix_kafka.py", self._servers, self._source, sink]
        instances = [_start([*script, self._folder / f"quix-{number}"]) for number in range(2)]
        try:
            while len(lines := self._kafka.lines(sink)) < len(self._closed) and time.perf_counter() < began + limit:
                for instance in instances:
                    assert instance.poll() is None, instance.communicate()[1]
                time.sleep(1)
            seconds = time.perf_counter() - began
        finally:
            for instance in instances:
                instance.kill()
                instance.communicate()
        assert lines and not Counter(map(tuple, lines)) - Counter(self._closed), "the results are wrong"
        return seconds, len(lines) / len(self._closed)


def _start(arguments: Sequence[str | Path]) -> subprocess.Popen[str]:
    return subprocess.Popen(arguments, cwd=PEERS, stderr=subprocess.PIPE, text=True)


def _finish(processes: list[subprocess.Popen[str]]) -> None:
    for process in processes:
        said = process.communicate()[1]
        assert process.returncode == 0, said


def _cpu_of_children() -> float:
    """Of those that have ended, so not of the broker."""
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def _extremes(table: pl.DataFrame) -> Extremes:
    value = pl.col("value")
    hours = table.group_by("sensor", pl.col("ts") // 3600).agg(low=value.min(), high=value.max(), count=pl.len())
    return sorted(hours.drop("ts").rows())


async def _produce(servers: str, topic: str, table: pl.DataFrame) -> None:
    """Uncompressed batches of 200 records, about the 16 KB of a producer with its default settings."""
    async with AIOKafkaProducer(bootstrap_servers=servers, max_batch_size=1 << 20) as producer:
        for partition in range(PARTITIONS):
            share = table.gather_every(PARTITIONS, partition)  # each key stays in one partition
            for rows in share.iter_slices(200):
                batch = producer.create_batch()
                for key, value in zip(rows["sensor"], rows.write_ndjson().encode().splitlines(), strict=True):
                    batch.append(key=key.encode(), value=value, timestamp=None)
                await (await producer.send_batch(batch, topic, partition=partition))
