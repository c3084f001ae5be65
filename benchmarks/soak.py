"""The service for two hours, with series that come and go and late uploads: `python -m benchmarks soak`.

Two pipelines read one topic: summaries to Kafka, and an archive to a Parquet folder. Each runs twice. One run is never
stopped, and shows memory, state and files. The other is stopped and started at every sample, and shows how long a
restart takes. At the end all four must account for every record.
"""

import asyncio
import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from threading import Event
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from benchmarks.harness import STREAMKIT, Figure, command
from benchmarks.service import PARTITIONS, SOURCE, Service
from deploy.kafka.broker import Cluster
from streamkit.connectors.kafka import client
from streamkit.connectors.kafka.admin import Topic
from streamkit.connectors.kafka.producer import batches_for, producing
from streamkit.connectors.kafka.settings import KafkaSettings
from tests.kafka.outside import Outside

MINUTES = float(os.environ.get("STREAMKIT_SOAK_MINUTES", "120"))
SAMPLES = 30
DEVICES, LIFE_SECONDS = 1000, 180
"""So many devices speak at a time, each once a second and for so long."""
UPLOAD_SECONDS = 600
"""Every other second, one device sends its readings of so many seconds, from before it first spoke, in any order."""
SUMMARIES = {
    "Kafka": {
        "shape": {"type": "max-error", "value": "v", "buckets": 8},
        "modes": {"type": "k-center", "point": ["v", "w"], "k": 3},
    },
    "Parquet": {"all": {"type": "archive", "value": "v", "tolerance": 0.1}},
}


class Sample(NamedTuple):
    """What one pipeline's two runs showed at one time."""

    minute: float
    memory_mb: float
    state_mb: float
    stored_mb: float
    files: int
    restart_s: float
    restart_cpu_s: float
    cpu_s: float
    lag: float


def run() -> Iterator[Figure]:
    command([STREAMKIT, "warm", *(each["type"] for summaries in SUMMARIES.values() for each in summaries.values())])
    with TemporaryDirectory() as name, Cluster(Path(name)) as cluster, ThreadPoolExecutor(1) as threads:
        kafka, done = Outside(cluster.servers), Event()
        kafka.create(SOURCE, PARTITIONS)
        runs = {
            sink: [_service(Path(name), cluster.servers, sink, role) for role in ("steady", "restarted")]
            for sink in SUMMARIES
        }
        feeding = threads.submit(asyncio.run, _feed(cluster.servers, done))
        try:
            samples = _watch(runs)
        finally:
            done.set()
            for service in (service for services in runs.values() for service in services):
                service.stop()
        records, late, devices = feeding.result()
        for sink, services in runs.items():
            for service in services:
                assert service.drained(kafka) == dict.fromkeys(SUMMARIES[sink], records), "records lost or repeated"
    work = f"{MINUTES:g} minutes, {records:,} records of which {late:,} were late, {devices:,} devices"
    for sink, taken in samples.items():
        yield from _growth(f"{work}, to {sink}", taken)


def _service(folder: Path, servers: str, sink: str, role: str) -> Service:
    name = f"{sink.lower()}-{role}"
    sections: dict[str, Any] = {"window": "1m", "lateness": "2s", "idle": "30s", "summaries": SUMMARIES[sink]}
    if sink == "Parquet":
        sections["sink"] = {"file": f"{name}.parquet"}
    return Service(folder, servers, name, sections)


def _growth(work: str, samples: list[Sample]) -> Iterator[Figure]:
    third = SAMPLES // 3  # The first third is for warming up.
    for what, column, unit, bar in (
        ("memory", "memory_mb", "MB", 1.1),
        ("state", "state_mb", "MB", 1.1),
        ("state on disk", "stored_mb", "MB", 1.5),
        ("files", "files", "files", 1.5),
        ("restart time", "restart_s", "s", 1.5),
        ("CPU time of a restart", "restart_cpu_s", "s", 1.5),
    ):
        middle, last = (median(getattr(s, column) for s in part) for part in (samples[third:-third], samples[-third:]))
        if middle:
            detail = f"{last:.3g} {unit} against {middle:.3g} {unit}"
            yield Figure(f"{work}: {what}", "last third over middle", last / middle, bar, 1, detail, True, "growth")


def _watch(runs: dict[str, list[Service]]) -> dict[str, list[Sample]]:
    for service in (service for services in runs.values() for service in services):
        service.start()
    began, samples = time.monotonic(), {sink: [] for sink in runs}
    print(*(f"{column:>14}" for column in ("sink", *Sample._fields)), file=sys.stderr)
    for minute in np.linspace(0, MINUTES, SAMPLES + 1)[1:].tolist():
        time.sleep(max(0, began + 60 * minute - time.monotonic()))
        for sink, (steady, restarted) in runs.items():
            metrics = steady.metrics()
            restarted.stop()
            sample = Sample(
                minute,
                metrics["process_resident_memory_bytes"] / 1e6,
                metrics["streamkit_state_bytes"] / 1e6,
                steady.stored_bytes() / 1e6,
                steady.files(),
                restarted.start(),
                restarted.metrics()["process_cpu_seconds_total"],
                metrics["process_cpu_seconds_total"],
                metrics["streamkit_lag_records"],
            )
            print(f"{sink:>14}", *(f"{value:14.2f}" for value in sample), file=sys.stderr, flush=True)
            samples[sink].append(sample)
    return samples


async def _feed(servers: str, done: Event) -> tuple[int, int, int]:
    """Sends readings until `done`, and gives the number of all records, of the late ones, and of devices."""
    rng, began, second, late, oldest = np.random.default_rng(0), time.monotonic(), 0, 0, 0
    topic, walks = Topic(SOURCE, PARTITIONS, 10**6, compacted=False), np.zeros((2, DEVICES))
    async with producing(client.Cluster(KafkaSettings(servers=servers), patient=False)) as producer:

        async def send(devices: Any, times: Any, values: Any) -> None:
            rows = pl.DataFrame({"ts": times, "v": values[0].round(3), "w": values[1].round(3)}).to_struct()
            names = "device-" + pl.Series(devices).cast(pl.String)
            await producer.send(batches_for(topic, names.to_arrow(), rows.struct.json_encode().to_arrow()))

        while not done.is_set():
            oldest, now = second * DEVICES // LIFE_SECONDS, time.time_ns() // 10**6
            walks += rng.normal(size=walks.shape)
            await send(oldest + np.arange(DEVICES), now, walks)
            if second % 2:
                times = now - 1000 * (LIFE_SECONDS + rng.permutation(UPLOAD_SECONDS))
                device = oldest + rng.integers(DEVICES)
                await send(np.full(len(times), device), times, rng.normal(size=(2, len(times))))
                late += len(times)
            second += 1
            await asyncio.sleep(began + second - time.monotonic())
    return second * DEVICES + late, late, oldest + DEVICES
