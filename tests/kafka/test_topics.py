"""Several topics, a start at a time, and repartitioning."""

import json
import re
from datetime import UTC, datetime
from functools import partial

import pytest

from deploy.kafka.broker import free_ports
from tests.folder import eventually
from tests.kafka.lab import START, SUMMARIES
from tests.kafka.probes import ready
from tests.kafka.test_service import SHAPE, comparable, from_a_file

pytestmark = pytest.mark.xdist_group("kafka")


def send_to(lab, topic, records, **how):
    lab.kafka.send(topic, [(record["k"].encode(), json.dumps(record).encode()) for record in records], **how)


@pytest.mark.parametrize(("key", "repartition"), [("kafka.key", None), ("k", None), ("k", 2)])
def test_a_list_of_topics_gives_what_one_file_of_their_records_gives(lab, key, repartition):
    topics, records = [f"{lab.input}.{name}" for name in "ab"], lab.readings(1200)
    for number, topic in enumerate(topics):
        lab.kafka.create(topic, 2)
        send_to(lab, topic, records[number::2])
    lab.kafka.send(topics[1], [(b"k0", b"{oops")], partition=1)
    lab.prepare(partitions=0, key=key, source={"topic": topics, "repartition": repartition})
    for _ in range(2):
        lab.drain()
    results, (rejected,) = lab.written()
    assert comparable(results) == from_a_file(lab.folder, records)
    assert (rejected["source"]["topic"], rejected["source"]["partition"]) == (topics[1], 1)
    assert sum(lab.kafka.group_offsets(lab.name).values()) == 1201


@pytest.mark.parametrize("repartition", [None, 2])
def test_a_pattern_finds_new_topics_outlives_deleted_ones_and_never_takes_the_pipelines_own(lab, repartition):
    source = {"topic": None, "pattern": f"{re.escape(lab.name)}.*", "repartition": repartition}
    lab.prepare(partitions=0, key=["kafka.topic", "kafka.key"], source=source, summaries=SHAPE, idle="1s")
    assert "matches the pattern" in lab.drain(status=1)
    topics, replica = [f"{lab.name}.{name}" for name in "abc"], None
    for number, topic in enumerate(topics):
        lab.kafka.create(topic, number + 1)
        replica = replica or lab.start()
        send_to(lab, topic, lab.readings(30))
        eventually(lambda: lab.counted() == lab.sent)
        if number == 1:
            lab.kafka.delete(topics[0])
    replica.stop()
    lab.drain()
    assert lab.counted() == 90
    assert {line["key_fields"]["kafka.topic"] for line in lab.written()[0]} == set(topics)
    replica = lab.start()
    lab.shared_as(repartition or 3)
    lab.kafka.create(topics[0])
    assert "made anew" in replica.ends(1)


@pytest.mark.parametrize(("key", "repartition"), [("kafka.key", None), ("k", None), ("k", 2)])
def test_a_start_at_a_time_takes_the_first_message_at_or_after_it(lab, key, repartition):
    start = datetime.fromtimestamp(START + 50, UTC).isoformat()
    records = lab.prepare(partitions=3, key=key, source={"start": start, "repartition": repartition}).readings(10)
    lab.send(records[:2], partition=2, stamp=1000 * START)
    for number, record in enumerate(records):
        lab.send([record], partition=number % 2, stamp=1000 * record["ts"])
    lab.drain()
    assert {line["key"] for line in lab.written()[0]} == {f"k{number}" for number in range(5, 10)}


def test_a_backfill_until_a_time_meets_a_run_from_it(lab):
    seam = datetime.fromtimestamp(START + 5000, UTC).isoformat()
    records = lab.prepare(partitions=1, decoding={"from": seam}, summaries=SHAPE).readings(900)
    lab.send(records)
    lab.drain()
    source = {"file": lab.folder.jsonl("old.jsonl", records), "until": seam}
    sections = {"key": "k", "time": "ts", "window": "1h", "summaries": SHAPE, "sink": {"file": "old.out.jsonl"}}
    lab.command("run", lab.folder.pipeline("backfill.yaml", source=source, **sections)).ends()
    assert (sum(line["count"] for line in lab.folder.lines("old.out.jsonl")), lab.counted()) == (500, 400)


def test_repartitioned_keys_from_all_partitions_give_what_a_file_gives_and_the_topic_is_freed(lab):
    topic = f"{lab.name}.repartition"
    kept = {"retention.ms": "-1", "max.message.bytes": "4000"}
    lab.kafka.create(topic, settings=kept)
    records = lab.prepare(key="k", source={"repartition": 3}).readings(3000)
    records[7]["v"] = "warm"
    for partition in range(4):
        lab.send([record | {"unread": "secret"} for record in records[partition::4]], partition=partition)
    for drain in [lab.start("--drain") for _ in range(2)]:
        drain.ends()
    results, rejects = lab.written()
    assert comparable(results) == from_a_file(lab.folder, records)
    assert {json.dumps(line["source"]) for line in rejects} == {
        json.dumps({"topic": lab.input, "partition": 3, "offset": 1})
    }
    assert "secret" in rejects[0]["record"]
    lab.send([record | {"unread": "secret"} for record in lab.readings(50)])
    lab.drain()
    assert not any(b"secret" in message.value for message in lab.kafka.messages(topic))
    assert sum(message.key == b"end" for message in lab.kafka.messages(topic)) == 9


def test_a_mended_pipeline_takes_no_records_that_were_forwarded_for_the_faulty_one(lab):
    lab.prepare(key="k", source={"repartition": 2}, summaries={"shape": SHAPE["shape"] | {"value": "misspelt"}})
    lab.send(lab.readings(100))
    assert "could use none" in lab.drain(status=1)
    lab.change(summaries=SHAPE)
    assert "reset" in lab.drain(status=2)
    lab.command("reset", "pipeline.yaml", "--yes").ends()
    lab.drain()
    assert lab.counted() == 100


def test_another_number_of_tasks_is_refused(lab):
    lab.prepare(key="k", summaries=SHAPE).send(lab.readings(100))
    lab.drain()
    lab.change(source={"repartition": 2})
    assert "does not fit this pipeline" in lab.drain(status=2)
    assert lab.counted() == 100


def with_a_second_stage_that_reads_nothing():
    import anyio

    from streamkit.connectors.kafka.repartition import ChannelReader

    ChannelReader.poll = lambda *_: anyio.sleep_forever()


def test_tasks_without_records_do_not_let_their_forwarders_change_the_key(lab):
    records = lab.prepare(key="k", source={"repartition": 2}).readings(200)
    lab.send(records[:100])
    replica = lab.start(prepare=with_a_second_stage_that_reads_nothing)
    eventually(lambda: sum(lab.kafka.group_offsets(lab.name).values()) == 100)
    replica.kill()
    lab.send(records[100:])
    lab.change(key="w")
    assert "another key" in lab.start(prepare=with_a_second_stage_that_reads_nothing).ends(2)
    lab.change(key="k")
    lab.drain()
    assert comparable(lab.written()[0]) == from_a_file(lab.folder, records)


def test_records_on_their_way_outlive_a_change_of_the_summaries(lab):
    lab.prepare(key="k", source={"repartition": 2}, summaries=SHAPE).send(lab.readings(100))
    lab.drain()
    replica = lab.start(prepare=with_a_second_stage_that_reads_nothing)
    lab.send(lab.readings(30))
    lab.catch_up()
    replica.kill()
    lab.change(summaries={"modes": SUMMARIES["modes"]} | SHAPE)
    lab.send(lab.readings(20))
    lab.drain()
    modes = [line for line in lab.written()[0] if line["summary"] == "modes"]
    assert (lab.counted(), sum(line["count"] for line in modes), sum(line["missing"] for line in modes)) == (
        150,
        20,
        30,
    )


def with_small_channels(deadlock_seconds, *, stalled=False):
    """A parcel has one batch of the source, and a channel has room for four parcels."""
    from streamkit.connectors.kafka import backpressure, fetcher, repartition, source

    repartition.FETCH_BYTES, repartition._PARCELS_UNCHECKED, fetcher._LEAST_BYTES = 1, 1, 1000
    repartition._piece_bytes, backpressure.CHANNEL_BYTES = lambda _: 100_000, 800_000
    backpressure.DEADLOCK_SECONDS, backpressure._LOOK_SECONDS, source._WATCH_SECONDS = deadlock_seconds, 0.05, 0.1
    if stalled:
        with_a_second_stage_that_reads_nothing()


def test_a_forwarder_waits_for_a_stalled_second_stage_and_then_keeps_its_pace(lab):
    records = lab.prepare(partitions=1, key="k", source={"repartition": 2}, summaries=SHAPE).readings(150)
    lab.send(records, max_batch_size=1000)
    replica = lab.start(prepare=partial(with_small_channels, 0, stalled=True))
    eventually(lambda: "is far behind" in replica.log)
    parcels = len(lab.kafka.messages(f"{lab.name}.repartition"))
    assert 0 < sum(lab.kafka.group_offsets(lab.name).values()) < 100
    replica.stop()
    assert len(lab.kafka.messages(f"{lab.name}.repartition")) == parcels
    lab.start("--drain", prepare=partial(with_small_channels, 1000)).ends()
    assert lab.counted() == 150


def test_forwarders_that_each_feed_one_task_do_not_wait_for_each_other_for_ever(lab):
    records = lab.prepare(partitions=2, key="k", source={"repartition": 2}, summaries=SHAPE).readings(300)
    lab.send(records, max_batch_size=1000)  # Kafka places each key by the hash that also chooses its task.
    assert "is far behind" in lab.start("--drain", prepare=partial(with_small_channels, 0.5)).ends()
    assert comparable(lab.written()[0]) == from_a_file(lab.folder, records, summaries=SHAPE)


def test_records_that_were_deleted_between_the_stages_are_missed(lab):
    lab.prepare(key="k", source={"repartition": 2}, summaries=SHAPE).send(lab.readings(100))
    lab.drain()
    lab.kafka.delete_before(f"{lab.name}.repartition", 0, -1)
    assert "has lost records that were not yet summarized" in lab.drain(status=1)


def with_a_first_stage_that_begins_late():
    import anyio

    from streamkit.connectors.kafka.repartition import Forwarder

    async def late(self, run=Forwarder.run):
        await anyio.sleep(3)
        await run(self)

    Forwarder.run = late


def test_a_replica_is_ready_only_when_its_forwarders_know_where_latest_is(lab):
    (port,), source = free_ports(1), {"repartition": 2, "start": "latest"}
    lab.prepare(key="k", source=source, summaries=SHAPE, http={"listen": f"127.0.0.1:{port}"})
    replica = lab.start(prepare=with_a_first_stage_that_begins_late)
    eventually(lambda: ready(port))
    lab.send(lab.readings(100))
    lab.catch_up()
    replica.stop()
    lab.drain()
    assert lab.counted() == 100
