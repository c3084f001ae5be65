"""The Kafka service for half an hour, with keys that come and go: `python -m benchmarks soak`.

Two pipelines read one topic. One is never stopped, and shows memory and state. The other is stopped and started at
every sample, and shows how long a restart takes. At the end both must account for every record.
"""

import asyncio
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from threading import Event
from typing import NamedTuple
from urllib.request import urlopen

import numpy as np
from aiokafka import AIOKafkaProducer
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.harness import STREAMKIT, Figure, command
from deploy.kafka.broker import HOST, Cluster, free_ports
from tests.folder import eventually
from tests.kafka.outside import Outside

MINUTES = float(os.environ.get("STREAMKIT_SOAK_MINUTES", "30"))
SAMPLES = 30
SOURCE, PARTITIONS = "readings", 4
KEYS, READINGS_A_SECOND, LIFE_SECONDS = 400, 5, 60
SUMMARIES = {
    "shape": {"type": "max-error", "value": "v", "buckets": 8},
    "modes": {"type": "k-center", "point": ["v", "w"], "k": 3},
}


class Sample(NamedTuple):
    minute: float
    memory_mb: float
    state_mb: float
    topic_mb: float
    restart_s: float
    restart_cpu_s: float
    cpu_s: float
    lag: float


def run() -> Iterator[Figure]:
    with TemporaryDirectory() as name, Cluster(Path(name)) as cluster, ThreadPoolExecutor(1) as threads:
        kafka, done = Outside(cluster.servers), Event()
        kafka.create(SOURCE, PARTITIONS)
        services = [_Service(Path(name), cluster.servers, role) for role in ("steady", "restarted")]
        feeding = threads.submit(asyncio.run, _feed(cluster.servers, done))
        try:
            samples = list(_watch(*services))
        finally:
            done.set()
            for service in services:
                service.stop()
        records, keys = feeding.result()
        for service in services:
            assert service.drained(kafka) == dict.fromkeys(SUMMARIES, records), "records were lost or repeated"
    work = f"The service for {MINUTES:g} minutes, {records:,} records, {keys:,} keys of which {KEYS} speak at a time"
    third = SAMPLES // 3  # the first is for warming up
    for what, column, unit, bar in (
        ("memory", "memory_mb", "MB", 1.1),
        ("state", "state_mb", "MB", 1.1),
        ("state topic on disk", "topic_mb", "MB", 1.5),
        ("restart time", "restart_s", "s", 1.5),
        ("CPU time of a restart", "restart_cpu_s", "s", 1.5),
    ):
        middle, last = (median(getattr(s, column) for s in part) for part in (samples[third:-third], samples[-third:]))
        detail = f"{last:.3g} {unit} against {middle:.3g} {unit}"
        yield Figure(f"{work}: {what}", "last third over middle", last / middle, bar, 1, detail, True, "growth")
    first, final = samples[third], samples[-1]
    cores = (final.cpu_s - first.cpu_s) / (60 * (final.minute - first.minute))
    each = 1e6 * cores / (KEYS * len(SUMMARIES))
    what, detail = "µs of CPU a second for each summary of a key that speaks", f"{cores:.2g} cores"
    yield Figure(f"{work}: {what}", "", each, None, None, detail, True, "growth")


class _Service:
    def __init__(self, folder: Path, servers: str, name: str) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        self._path, self._sink = folder / f"{name}.yaml", f"{name}.out"
        self._listen = f"{HOST}:{free_ports(1)[0]}"
        pipeline = {
            "name": name,
            "source": {"kafka": {"servers": servers, "topic": SOURCE}},
            "key": "kafka.key",
            "time": "ts",
            "window": "30s",
            "lateness": "2s",
            "idle": "15s",
            "summaries": SUMMARIES,
            "sink": {"kafka": {"topic": self._sink}},
            "http": {"listen": self._listen},
        }
        self._path.write_text(json.dumps(pipeline))

    def start(self) -> float:
        """The seconds until it has restored every task."""
        began = time.perf_counter()
        with self._path.with_suffix(".log").open("ab") as log:
            self.process = subprocess.Popen([STREAMKIT, "run", self._path], stderr=subprocess.STDOUT, stdout=log)
        eventually(lambda: self._get("readyz") is not None, 600)
        return time.perf_counter() - began

    def stop(self) -> None:
        if self.process and self.process.poll() is None:
            self.process.terminate()
            assert self.process.wait() == 0, self._path.with_suffix(".log").read_text()

    def topic_bytes(self) -> int:
        """Of the state, on the broker's disk."""
        size = 0
        for segment in self._path.parent.glob(f"0/data/{self._path.stem}.state-*/*.log"):
            with suppress(FileNotFoundError):  # compaction has just replaced it
                size += segment.stat().st_size
        return size

    def metrics(self) -> dict[str, float]:
        families = text_string_to_metric_families(self._get("metrics"))
        return {sample.name: sample.value for family in families for sample in family.samples}

    def drained(self, kafka: Outside) -> dict[str, int]:
        """The records that each summary stands for, once all windows are closed."""
        command([STREAMKIT, "run", self._path, "--drain"])
        lines = kafka.lines(self._sink)
        return {name: sum(line["count"] for line in lines if line["summary"] == name) for name in SUMMARIES}

    def _get(self, route: str) -> str | None:
        assert self.process.poll() is None, self._path.with_suffix(".log").read_text()
        with suppress(OSError), urlopen(f"http://{self._listen}/{route}", timeout=60) as reply:
            return reply.read().decode()


def _watch(steady: _Service, restarted: _Service) -> Iterator[Sample]:
    steady.start()
    restarted.start()
    began = time.monotonic()
    print(*(f"{column:>14}" for column in Sample._fields), file=sys.stderr)
    for minute in np.linspace(0, MINUTES, SAMPLES + 1)[1:].tolist():
        time.sleep(max(0, began + 60 * minute - time.monotonic()))
        metrics = steady.metrics()
        restarted.stop()
        sample = Sample(
            minute,
            metrics["process_resident_memory_bytes"] / 1e6,
            metrics["streamkit_state_bytes"] / 1e6,
            steady.topic_bytes() / 1e6,
            restarted.start(),
            restarted.metrics()["process_cpu_seconds_total"],
            metrics["process_cpu_seconds_total"],
            metrics["streamkit_lag_records"],
        )
        print(*(f"{value:14.2f}" for value in sample), file=sys.stderr, flush=True)
        yield sample


async def _feed(servers: str, done: Event) -> tuple[int, int]:
    """The numbers of records and of keys that were sent. Each key speaks for `LIFE_SECONDS`, and never again."""
    rng, began, rounds, oldest = np.random.default_rng(0), time.monotonic(), 0, 0
    async with AIOKafkaProducer(bootstrap_servers=servers, enable_idempotence=True, linger_ms=50) as producer:
        while not done.is_set():
            oldest, now = rounds * KEYS // (READINGS_A_SECOND * LIFE_SECONDS), time.time_ns() // 10**6
            for key, (v, w) in enumerate(rng.normal(size=(KEYS, 2)).tolist(), oldest):
                await producer.send(SOURCE, b'{"ts":%d,"v":%.3f,"w":%.3f}' % (now, v, w), b"device-%d" % key)
            rounds += 1
            await asyncio.sleep(began + rounds / READINGS_A_SECOND - time.monotonic())
    return rounds * KEYS, oldest + KEYS
