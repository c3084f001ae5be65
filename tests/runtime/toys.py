"""A plugin whose results show every record that it took, in order, so that any loss or repeat changes them."""

import os
import signal
import time
import zlib
from pathlib import Path

import numpy as np

from streamkit.api import Chunk, Row, Summarizer, Summary, ValueSettings, hookimpl
from streamkit.config.load import build
from streamkit.connectors.files import connector as file_connector
from streamkit.registry import Registry
from streamkit_histograms import hooks as histograms

RAISE, DIE, HOLD_THE_GIL, SLEEP = -1e9, -2e9, -3e9, -4e9
"""Values that make a pooled summarizer misbehave."""


class TraceSettings(ValueSettings):
    rows: int = 0
    """Writes a row for every so many records."""


class Trace(Summarizer[TraceSettings]):
    name = "trace"
    settings_model = TraceSettings
    ordered = True

    def __init__(self, settings):
        super().__init__(settings)
        self.values = np.zeros(0)

    def update(self, records):
        self.values = np.concatenate([self.values, records.data])
        every = self.settings.rows
        ends = [end for end in range(records.first, len(self.values)) if every and end % every == 0]
        return [Row(end, {"checksum": zlib.crc32(self.values[: end + 1])}) for end in ends]

    def summary(self):
        return Summary(len(self.values), {"checksum": zlib.crc32(self.values)})

    def dump(self):
        whole = len(self.values) // 64 * 64
        chunks = [Chunk(str(start), {"values": self.values[start : start + 64]}) for start in range(0, whole, 64)]
        return {"chunks": chunks, "tail": self.values[whole:]}

    def restore(self, state):
        self.values = np.concatenate([*(chunk.content["values"] for chunk in state["chunks"]), state["tail"]])


class PooledTrace(Trace):
    name = "pooled-trace"
    pooled = True

    def update(self, records):
        if RAISE in records.data:
            raise ZeroDivisionError("as asked")
        if DIE in records.data:
            os.kill(os.getpid(), signal.SIGKILL)
        if HOLD_THE_GIL in records.data:
            print("holding the GIL", flush=True)
            sum(range(10**11))
        if SLEEP in records.data:
            print("sleeping", flush=True)
            time.sleep(300)
        return super().update(records)

    def snapshot(self):
        values = self.values

        def query(request):
            time.sleep(request.get("sleep", 0))
            if "bad" in request:
                raise ValueError("a bad request")
            return {"count": len(values), "process": os.getpid()}

        return query


@hookimpl
def streamkit_summarizers():
    return [Trace, PooledTrace]


def toy_pipeline(place, **sections):
    registry = Registry()
    registry.add(__import__(__name__, fromlist=["*"]), "toys")
    registry.add(file_connector, "streamkit-summaries")
    registry.add(histograms, "streamkit-summaries")
    given = {"source": {"file": "in*.jsonl"}, "summaries": {"s": {"type": "trace", "value": "v"}}, "http": False}
    return build(given | sections, place / "pipeline.yaml", live=True, registry=registry)


def install(folder):
    """The environment in which the command finds this plugin."""
    folder.write("site/toys-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: toys\nVersion: 1\n")
    folder.write("site/toys-1.dist-info/entry_points.txt", "[streamkit]\ntoys = tests.runtime.toys\n")
    return {"PYTHONPATH": os.pathsep.join([str(folder.path / "site"), str(Path(__file__).parents[2])])}
