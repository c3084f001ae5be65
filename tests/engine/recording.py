"""Types that keep every record, and batches made from plain dicts, so that tests see just what the engine did."""

from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from streamkit.api import (
    SECOND,
    BlockSummarizer,
    Buffering,
    Chunk,
    PointSettings,
    Row,
    Summarizer,
    Summary,
    ValueSettings,
    hookimpl,
)
from streamkit.batch import Batch, Numbers, Texts, Vectors
from streamkit.config.load import build
from streamkit.connectors.files import connector as file_connector
from streamkit.engine.engine import Engine
from streamkit.engine.executor import LocalExecutor
from streamkit.engine.plan import EnginePlan
from streamkit.registry import Registry

NOW = 1_700_000_000 * SECOND


class RecorderSettings(ValueSettings):
    most: float = 1e9


class Recorder(Summarizer):
    name = "recorder"
    settings_model = RecorderSettings

    def __init__(self, settings):
        super().__init__(settings)
        self.values = []

    @classmethod
    def validate(cls, settings, records):
        return {"too large": records.data > settings.most}

    def update(self, records):
        assert len(records) and records.first == len(self.values)
        self.values += records.data.tolist()

    def summary(self):
        return Summary(len(self.values), {"values": list(self.values)})

    def dump(self):
        whole = len(self.values) // 4
        chunks = [Chunk(str(i), {"values": self.values[4 * i : 4 * i + 4]}) for i in range(whole)]
        return {"chunks": chunks, "rest": self.values[4 * whole :]}

    def restore(self, state):
        self.values = [value for chunk in state["chunks"] for value in chunk.content["values"]] + state["rest"]


class OrderedRecorder(Recorder):
    name = "ordered"
    ordered = True


class PointRecorder(OrderedRecorder):
    name = "points"
    settings_model = PointSettings

    @classmethod
    def validate(cls, settings, records):
        return settings.metric.invalid(records.data)


class Echo(OrderedRecorder):
    name = "echo"

    @classmethod
    def writes_summaries(cls, settings):
        return False

    def update(self, records):
        super().update(records)
        if 666 in records.data:
            raise ZeroDivisionError("a bug")
        return [Row(records.first + i, {"values": [value]}) for i, value in enumerate(records.data.tolist())]


class Bulk(BlockSummarizer):
    """A type without rows, which finishes short series together."""

    name = "bulk"
    settings_model = ValueSettings
    ordered = True
    block_records = 5
    values = ()

    @classmethod
    def buffering(cls, settings):
        return Buffering(records=5)

    @classmethod
    def summarize_many(cls, settings, series):
        assert all(0 < len(records) < 5 for records in each_of(series))
        return [Summary(len(records), {"values": records.data.tolist()}) for records in each_of(series)]

    def take(self, block):
        self.values = [*self.values, *block.data.tolist()]

    def report(self):
        return Summary(self.taken, {"values": list(self.values)})

    def dump_blocks(self):
        return {"values": self.values}

    def restore_blocks(self, state):
        self.values = state["values"]


class Blocks(Echo):
    """A type with a row for each block of at most 4 records and 10 seconds, which the engine cuts."""

    name = "blocks"

    @classmethod
    def buffering(cls, settings):
        return Buffering(records=4, span=10 * SECOND, independent=True, open_results=False)

    @classmethod
    def summarize_many(cls, settings, series):
        assert all(0 < len(block) <= 4 and np.ptp(block.times) < 10 * SECOND for block in each_of(series))
        return [{"values": block.data.tolist()} for block in each_of(series)]


def each_of(series):
    return [series[index] for index in range(len(series))]


def registry_of(*types):
    registry = Registry()
    registry.add(SimpleNamespace(streamkit_summarizers=hookimpl(lambda: types)), "test-plugin")
    registry.add(file_connector, "streamkit-summaries")
    return registry


REGISTRY = registry_of(Recorder, OrderedRecorder, PointRecorder, Echo, Bulk, Blocks)


def pipeline_of(registry=REGISTRY, **sections):
    return build({"source": {"file": "in.jsonl"}, **sections}, Path("test.yaml"), registry=registry)


def batch_of(pipeline, records):
    """`records` have `offset`, times in nanoseconds, and perhaps `partition` and `written`."""

    def integers(field):
        return np.array([record.get(field, 0) for record in records], np.int64)

    return Batch(
        keys=_texts([record[pipeline.key] for record in records]) if pipeline.key else None,
        times=integers(pipeline.time.field[0]) if pipeline.time else None,
        columns={
            (kind, fields): _COLUMNS[kind]([r.get(fields[0]) for r in records]) for kind, fields in pipeline.wanted
        },
        splits=integers("partition"),
        offsets=integers("offset"),
        indexes=integers("index").astype(np.int32),
        describe=lambda rows: [({"file": "in.jsonl", "line": records[row]["offset"]}, "text") for row in rows],
        written=integers("written") if records and "written" in records[0] else None,
    )


def _texts(cells):
    codes = {}
    found = [-1 if cell is None else codes.setdefault(str(cell), len(codes)) for cell in cells]
    return Texts(np.array(found, np.int32), list(codes))


def _numbers(cells):
    bad = np.flatnonzero([isinstance(cell, str) for cell in cells])
    values = np.array([cell if isinstance(cell, int | float) else np.nan for cell in cells], float)
    return Numbers(values, {"not a number": bad})


def _vectors(cells):
    return Vectors(
        np.array([x for cell in cells for x in cell or ()], float), np.array([len(c or ()) for c in cells], int)
    )


_COLUMNS = {"text": _texts, "number": _numbers, "vector": _vectors}


def cut_at_random(rng, records):
    cuts = [0, *sorted(rng.integers(len(records) + 1, size=rng.choice([0, 3, len(records)]))), len(records)]
    return [records[a:b] for a, b in pairwise(cuts)]


class Driver:
    """Runs an engine as the commit loop does. With `rng` it commits and restarts at random, even within a step."""

    def __init__(self, pipeline, rng=None, stored=(), bounded=False):
        self.pipeline, self.rng, self.stored, self.bounded = pipeline, rng, dict(stored), bounded
        self.outputs, self.now, self._unstored_quiet = [], NOW, 0
        self.restart()

    @property
    def lines(self):
        return [record.as_dict() for output in self.outputs for record in output.results]

    @property
    def rejected(self):
        return [line for output in self.outputs for line in output.rejected]

    def step(self, records):
        return self._keep(self.engine.step(batch_of(self.pipeline, records), self.now))

    def tick(self, quiet=0, elapsed=SECOND):
        self.now, self._unstored_quiet = self.now + elapsed, self._unstored_quiet + quiet
        return self._keep(self.engine.tick(self.now, quiet))

    def drain(self):
        return self._keep(self.engine.drain(), restarts=False)

    def commit(self):
        if changes := self.engine.changes():
            self.stored = {name: entry for name, entry in (self.stored | changes).items() if entry}
            self._unstored_quiet = 0
        return self.stored

    def restart(self):
        self.engine = Engine(EnginePlan.of(self.pipeline, bounded=self.bounded), LocalExecutor(), self.stored)

    def _tables(self):
        """The rows of all tables that are in use, without the two fields that need not be stored."""
        operators = self.engine._operators
        return [
            {name: table[name][table.numbers()].tolist() for name in {*table.rows.dtype.names} - {"flushed", "unseen"}}
            for table in (self.engine._keys.table, *(table for each in operators for table in each.tables.values()))
        ]

    def _keep(self, outputs, restarts=True):
        """Gives the lines of one call."""
        first = len(self.outputs)
        for output in outputs:
            self.outputs.append(output)
            if self.rng and self.rng.random() < 0.25:
                self.commit()
                # A restart forgets the quiet time that was not worth a commit, which the caller cannot foresee.
                if restarts and self.rng.random() < 0.4 and not self._unstored_quiet:
                    before = self._tables()
                    self.restart()
                    assert self._tables() == before, "a row changed without being marked"
                    break
        return [record.as_dict() for output in self.outputs[first:] for record in output.results]
