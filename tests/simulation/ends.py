"""The sources that a simulation feeds, and the sinks that it reads back as another program would."""

import json
import zlib
from uuid import uuid4

import psycopg
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from psycopg.rows import dict_row

from tests.simulation.broker import HOST, PORT
from tests.simulation.records import flat


class Files:
    """Followed files, which one process reads."""

    def __init__(self, world, splits):
        self.sections, self.most_replicas = {"source": {"file": "in*.jsonl"}, "key": "k"}, 1
        self._paths, self._lines = [world.folder / f"in{split}.jsonl" for split in range(splits)], [0] * splits
        for path in self._paths:
            path.touch()

    def split_of(self, record):
        return zlib.crc32(record.key.encode()) % len(self._paths)

    def append(self, split, records):
        """Gives the places of the records."""
        with self._paths[split].open("ab") as file:
            file.writelines(record.text() + b"\n" for record in records)
        first, self._lines[split] = self._lines[split] + 1, self._lines[split] + len(records)
        return [(split, line) for line in range(first, self._lines[split] + 1)]

    @staticmethod
    def place(source):
        return int(source["file"].removesuffix(".jsonl")[-1]), source["line"]


class Topic:
    """A topic that is partitioned by its key, and has a task for each partition."""

    def __init__(self, world, splits):
        self._broker, self._splits, self.most_replicas = world.broker, splits, 3
        self._broker.create("in", splits)
        self._settings = {"servers": f"{HOST}:{PORT}", "topic": "in", "session_timeout": "2s"}
        self.sections = {"source": {"kafka": self._settings}, "key": "kafka.key"}

    def split_of(self, record):
        return zlib.crc32(record.key.encode()) % self._splits

    def append(self, split, records):
        first = self._broker.topics["in"][split].end
        self._broker.send("in", split, [(record.written, record.key.encode(), record.text()) for record in records])
        return [(split, offset) for offset in range(first, first + len(records))]

    @staticmethod
    def place(source):
        return source["partition"], source["offset"]


class Repartitioned(Topic):
    """A topic in which every key lies in all partitions, and is brought to its task through the internal topic."""

    def __init__(self, world, splits):
        super().__init__(world, splits)
        self._settings["repartition"], self.sections["key"] = 2, "k"

    def split_of(self, record):
        return zlib.crc32(record.text()) % self._splits


def _json_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []


class JsonLines:
    """A file, with the state in SQLite."""

    shared = False
    """Whether several replicas can write to it."""
    name = "out.jsonl"

    def __init__(self, world):
        self.section, self.path = {"file": self.name}, world.folder / self.name

    def rows(self):
        return [row for line in _json_lines(self.path) for row in flat(line)]

    def rejected(self):
        return _json_lines(self.path.with_name("out.rejected.jsonl"))


class Csv(JsonLines):
    """A CSV file."""

    name = "out.csv"

    def rows(self):
        texts = dict.fromkeys(["id", "part", "window_start", "first_time", "last_time"], pa.string())
        options = pyarrow.csv.ConvertOptions(column_types=texts, strings_can_be_null=True)
        return pyarrow.csv.read_csv(self.path, convert_options=options).to_pylist()


class Parquet(JsonLines):
    """A folder of Parquet files, which holds each result once."""

    name = "out.parquet"

    def rows(self):
        files = sorted(self.path.glob("*.parquet"))
        assert len(files) == len(list(self.path.iterdir())), "a staged file was left behind"
        return [row for file in files for row in pyarrow.parquet.read_table(file).to_pylist()]


class Kafka:
    """A topic, with the state in another."""

    shared = True

    def __init__(self, world):
        self.section, self._broker = {"kafka": {"topic": "out"}}, world.broker

    def rows(self):
        return [row for value in self._broker.values("out") for row in flat(json.loads(value))]

    def rejected(self):
        return [json.loads(value) for value in self._broker.values("out.rejected")]


class Postgres:
    """A table of the real server, with the state beside it."""

    shared = True

    def __init__(self, world):
        self._url, self._table = world.postgres_url, f"t{uuid4().hex}"
        self.section = {"postgres": {"url": self._url, "table": self._table}}

    def rows(self):
        return self._select(self._table)

    def rejected(self):
        rows = self._select(f"{self._table}_rejected")
        return [row | {"source": row} for row in rows]  # Each part of a record's place is a column.

    def _select(self, table):
        with psycopg.connect(self._url, row_factory=dict_row) as connection:
            return connection.execute(f"SELECT * FROM {table}").fetchall()
