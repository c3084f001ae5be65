"""Hourly min, max and count for each key, in Bytewax: `python -m bytewax.run bytewax_files:flow`."""

import os
from pathlib import Path

import bytewax.operators as op
from bytewax.connectors.files import FileSink, FileSource
from bytewax.dataflow import Dataflow
from bytewax_hours import decode, hourly

flow = Dataflow("hourly")
lines = op.input("in", flow, FileSource(Path(os.environ["SOURCE"]), batch_size=10_000))
keyed = op.flat_map_batch("decode", lines, lambda batch: [(r.sensor, r) for r in map(decode, batch)])
op.output("out", hourly(keyed), FileSink(Path(os.environ["SINK"])))
