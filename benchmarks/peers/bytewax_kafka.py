"""Kafka to Kafka in Bytewax, which has no transactions: `python -m bytewax.run bytewax_kafka:flow`."""

import os

import bytewax.operators as op
from bytewax.connectors.kafka import KafkaSink, KafkaSinkMessage, KafkaSource
from bytewax.dataflow import Dataflow
from bytewax_hours import decode, hourly

servers = [os.environ["SERVERS"]]
flow = Dataflow("hourly")
# By default the client pauses for a second whenever its queue is full.
tuning = {"fetch.queue.backoff.ms": "10"}
source = KafkaSource(servers, [os.environ["SOURCE"]], tail=False, batch_size=10_000, add_config=tuning)
messages = op.input("in", flow, source)
keyed = op.flat_map_batch("decode", messages, lambda batch: [((r := decode(m.value)).sensor, r) for m in batch])
results = op.map("wrap", hourly(keyed), lambda item: KafkaSinkMessage(*item))
op.output("out", results, KafkaSink(servers, os.environ["SINK"]))
