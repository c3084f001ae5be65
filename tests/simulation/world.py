"""One seed's pipeline, records and replicas, run until its source is drained."""

import random
from collections import Counter, defaultdict

import anyio
import pytest

from streamkit.api import StreamkitError
from streamkit.config.load import build
from streamkit.connectors.files import parquet_folder
from streamkit.connectors.files.follow import source as followed_files
from streamkit.connectors.kafka import backpressure, client, repartition
from streamkit.engine import engine
from streamkit.registry import Registry
from streamkit.runtime import commit_policy
from tests.runtime import toys
from tests.simulation import storage
from tests.simulation.broker import Broker
from tests.simulation.machine import EPOCH, Machine, Process
from tests.simulation.records import SUMMARIES, bursts, check

WINDOWS = [None, {"size": "5s"}, {"size": "5s"}, {"size": "6s", "step": "3s"}, {"records": 20}]
_KEYS = [3, 40, 3, 1000, 3, 40, 3, 3, 40]
"""The seeds take these in turn. Each key has up to five series."""
_RATES = [0.15, 0.25, 0.35, 0.5]
_LONGEST_SECONDS = 1200


def _registry():
    from streamkit.connectors.files import connector as files
    from streamkit.connectors.kafka import connector as kafka
    from streamkit.connectors.postgres import connector as postgres
    from streamkit.formats import hooks as formats
    from streamkit_archive import hooks as archive
    from streamkit_histograms import hooks as histograms

    registry = Registry()
    for plugin in (formats, files, kafka, postgres, archive, histograms, toys):
        registry.add(plugin, "streamkit-summaries")
    return registry


class World:
    """`source` and `sink` are classes from `ends`. A world that is `calm` has no faults, and one replica.

    Most seeds write their records while services and drains come and go. The others are a `backlog` that is drained.
    Their output does not depend on silences, so it must equal that of a calm world.
    """

    def __init__(self, seed, folder, source, sink, *, postgres_url=None, calm=False):
        name = f"{source.__name__}-{sink.__name__}-{seed}"
        chance, self._machine = random.Random(name), Machine(f"faults of {name}")
        self.folder, self.postgres_url, self.broker = folder, postgres_url, Broker(self._machine.chance)
        folder.mkdir(parents=True)
        self._source, self._sink = source(self, chance.randint(1, 3)), sink(self)
        self.backlog, keys = chance.random() < 0.3, _KEYS[seed % len(_KEYS)]
        self._bursts = list(bursts(chance, keys, 6 if keys > 100 else 20))
        self._sections = self._source.sections | {
            "name": "simulated",
            "time": {"field": "ts", "unit": "ms"},
            "window": chance.choice(WINDOWS),
            "late": chance.choice(["keep"] * 5 + ["reject"]),
            "lateness": chance.choice(["0s", "2s"]),
            "idle": chance.choice(["8s", "1d"]),
            "emit_every": chance.choice([None, "1s"]),
            "summaries": SUMMARIES,
            "sink": self._sink.section,
            "max_rejected": "100%",
            "http": False,
        }
        self._eager = (chance.random() < 0.5 or self.backlog) and not calm
        self._replicas = chance.randint(1, self._source.most_replicas) if self._sink.shared and not calm else 1
        self._rates = [0] if calm else _RATES
        self._records, self._running, self._fed = {}, {}, False

    def run(self):
        """Checks the output, and gives the count of each kind of fault that fired."""
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(client, "connect", self.broker.connect)
            patch.setattr(parquet_folder, "_SMALL_BYTES", 20_000)  # Parts are then merged after a few commits.
            patch.setattr(followed_files, "BATCH_BYTES", 4000)
            if self._eager:  # Commits, and so faults, then come in the middle of a step or of a drain.
                patch.setattr(engine, "OUTPUT_RESULTS", 64)
                patch.setattr(commit_policy, "_OUTPUT_BYTES", (1, 1))
                patch.setattr(commit_policy, "_LEAST_OUTPUT_BYTES", 1)
                patch.setattr(repartition, "_PARCELS_UNCHECKED", 1)  # Forwarders then wait for their tasks.
                patch.setattr(backpressure, "CHANNEL_BYTES", 8 << 20)
                patch.setattr(backpressure, "DEADLOCK_SECONDS", 5)
            for fail in (storage.fail_files, storage.fail_sqlite, storage.fail_postgres):
                fail(patch)
            self._machine.run(self._main, patch)
        self.rows = self._sink.rows()
        self.rejected = [line | {"place": self._source.place(line["source"])} for line in self._sink.rejected()]
        check(self.rows, self.rejected, self._records, self._sections["window"], self._sections["late"])
        return self._machine.fired

    def output(self):
        """The final results and the rejections, in no order."""
        refusals = Counter((line["place"], line["reason"], line["summary"]) for line in self.rejected)
        return {(row["id"], row["item"]): row for row in self.rows if row["final"]}, refusals

    async def _main(self):
        if self.backlog:
            await self._feed()
            await anyio.sleep(86_400)  # The machine's clock would otherwise hold back a key whose time is wrong.
        with anyio.fail_after(_LONGEST_SECONDS):
            async with anyio.create_task_group() as replicas:
                for number in range(self._replicas):
                    replicas.start_soon(self._keep_running, number)
                if not self.backlog:
                    await self._feed()
            await anyio.sleep(1)  # The broker writes its last markers.

    async def _feed(self):
        for burst in self._bursts:
            await anyio.sleep_until(burst[0].written / 1000 - EPOCH)
            splits = defaultdict(list)
            for record in burst:
                splits[self._source.split_of(record)].append(record)
            for split, records in splits.items():
                self._records.update(zip(self._source.append(split, records), records, strict=True))
        self._fed = True
        for process in self._running.values():
            process.stop()

    async def _keep_running(self, number):
        """Starts a replica again after each exit, until it has drained all the records."""
        chance = self._machine.chance
        pipeline = build(self._sections, self.folder / "pipeline.yaml", live=True, registry=_registry())
        pipeline.sink.connector.commit_seconds = 0  # Parquet would see only one or two commits.
        while True:
            last = self._fed
            drain = last or chance.random() < 0.1
            process = self._running[number] = Process(self._machine, pipeline, drain=drain, rates=self._rates)
            failures = await process.run()
            for failure in failures or ():
                if not (isinstance(failure, StreamkitError) and _is_expected(str(failure), process)):
                    raise failure
            if last and failures == []:
                return
            await anyio.sleep(chance.expovariate(5))


def _is_expected(message, process):
    return (
        (process.stopped and "stopped before the source was drained" in message)
        or (process.disk_was_full and ("No space left" in message or "disk is full" in message))
        or (process.drain and "cannot reach" in message)  # Only a service waits for a server that has never answered.
        or (process.drain and "could use none of the first" in message)  # It came before the first good record.
    )
