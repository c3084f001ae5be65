"""Saves the same records in several formats, and reads them as a bounded run does."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv

from streamkit.connectors.files.source import FileSource
from tests.formats.reading import pipeline_for


def saved(folder, records, suffix, name="in"):
    path = folder / f"{name}.{suffix}"
    if suffix == "jsonl":
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
    else:
        table = records if isinstance(records, pa.Table) else pa.Table.from_struct_array(pa.array(records))
        (pq.write_table if suffix == "parquet" else csv.write_csv)(table, path)
    return path.name


def batches_of(folder, file, summary, *, sort=False, **settings):
    """Each batch, with its columns by their roles."""
    kind = "points" if "point" in summary else "recorder"
    pipeline = pipeline_for(folder, file, {"s": {"type": kind, **summary}}, **settings)
    reads = pipeline.summaries["s"].settings.reads()
    with FileSource(pipeline.context()) as source:
        return [(batch, {role: batch.column(read) for role, read in reads.items()}) for batch in source.batches(sort)]


def readings_in(folder, file, value, **settings):
    """The line, field and value of each reading, where a value may be `None` or a cause; and the passed cells."""
    found, passed = [], {}
    for batch, columns in batches_of(folder, file, {"value": value}, **settings):
        data = columns["data"]
        values = [None if np.isnan(value) else value for value in data.values.tolist()]
        for cause, entries in data.invalid.items():
            for entry in entries:
                values[entry] = cause
        found += zip(batch.offsets[data.rows].tolist(), (data.names[code] for code in data.fields), values, strict=True)
        passed |= {field: passed.get(field, 0) + count for field, count in data.passed.items()}
    return found, passed
