"""The service on a real broker, with nothing going wrong but its input and its settings."""

import json
import uuid

import pytest
from aiokafka.partitioner import DefaultPartitioner
from aiokafka.protocol.types import Array, Boolean, Float64, Int16, Int32, Schema, String

import streamkit
from deploy.kafka.broker import free_ports
from streamkit.connectors.kafka.wire import Request, requests
from streamkit.results.reader import ResultReader
from streamkit.testing import sink_checks, source_checks
from tests.folder import eventually
from tests.kafka.lab import START, SUMMARIES
from tests.kafka.probes import ready
from tests.runtime.running import run_file

pytestmark = pytest.mark.xdist_group("kafka")

SHAPE = {"shape": SUMMARIES["shape"]}


def comparable(lines):
    return sorted(json.dumps([line[n] for n in ("summary", "key", "window", "count", "result")]) for line in lines)


def from_a_file(folder, records, **sections):
    source = {"file": folder.jsonl("all.jsonl", records)}
    sections = {"key": "k", "time": "ts", "window": "1h", "summaries": SUMMARIES} | sections
    run_file(folder.path / folder.pipeline("file.yaml", source=source, sink={"file": "file.jsonl"}, **sections))
    return comparable(folder.lines("file.jsonl"))


def test_a_topic_gives_what_a_file_of_its_records_gives_in_every_codec(lab):
    lab.kafka.create(lab.output, 3)
    records = lab.prepare().readings(3000)
    for turn, codec in enumerate([None, "gzip", "snappy", "lz4", "zstd"]):
        lab.send(records[600 * turn : 600 * turn + 600], compression_type=codec)
    for _ in range(2):  # the second run finds nothing to do
        lab.drain()
        assert comparable(lab.kafka.lines(lab.output)) == from_a_file(lab.folder, records)
    for message in lab.kafka.messages(lab.output):
        assert message.key.decode() == json.loads(message.value)["key"]
        assert message.partition == DefaultPartitioner()(message.key, [0, 1, 2], [])
    assert sum(lab.kafka.group_offsets(lab.name).values()) == 3000


def test_aborted_messages_are_unseen_and_poison_costs_one_record(lab):
    records = lab.prepare().readings(900)
    lab.send(records[:300], end="commit")
    lab.send([record | {"v": 1e9} for record in records[300:]], end="abort")
    lab.kafka.send(lab.input, [(b"k1", b"{oops"), (b"k1", None), (b"k1", b"\xff\xfe"), (b"k1", b"[" * 100_000)])
    lab.send(records[300:])
    lab.send(records[:5], end="abort")
    lab.drain()
    results, rejects = lab.written()
    assert comparable(results) == from_a_file(lab.folder, records)
    assert [line["reason"] for line in rejects] == ["malformed"] * 3


def test_a_key_or_id_that_no_result_could_hold_costs_one_record(lab):
    records = lab.prepare(key="k", summaries={"modes": SUMMARIES["modes"] | {"id": "name", "k": 20}}).readings(4)
    long = "\N{LATIN SMALL LETTER E WITH ACUTE}" * 300_000
    records[1]["k"], records[2]["name"], records[3]["k"] = long, long, "\0" * 32_768
    lab.kafka.send(lab.input, [(b"", json.dumps({"name": "x"} | r, ensure_ascii=False).encode()) for r in records])
    lab.drain()
    results, rejects = lab.written()
    assert [line["key"] for line in results] == [records[3]["k"], "k0"]
    assert [line["message"][:11] for line in rejects] == ["its key has", "its id has "]


@pytest.mark.parametrize("key", ["kafka.key", "k"])
def test_a_timestamp_from_the_future_makes_no_other_record_late(lab, key):
    lab.kafka.create(lab.input, 2, {"message.timestamp.after.max.ms": str(2**62)})  # the default before Kafka 4
    records = lab.prepare(partitions=0, key=key, time="kafka.timestamp").readings(30)
    lab.send(records[:1], stamp=2000 * START)
    lab.send(records[1:])
    lab.drain()
    assert (lab.counted(), [line["reason"] for line in lab.written()[1]]) == (29, ["future"])


def test_one_key_spread_over_partitions_is_read_in_step(lab):
    records = [{"ts": START + i, "v": i * i % 97, "pad": "x" * 900} for i in range(30_000)]
    lab.prepare(partitions=3, key=None, summaries=SHAPE)
    for partition, share in enumerate([records[0::4], records[1::2], records[2::4]]):  # more than one fetch each
        messages = [(None, json.dumps(record).encode()) for record in share]
        if partition == 0:
            messages.insert(1, (None, json.dumps({"ts": 4 * START, "v": 0}).encode()))
        lab.kafka.send(lab.input, messages, partition=partition, compression_type="lz4", max_batch_size=200_000)
    lab.drain()
    results, rejects = lab.written()
    assert [line["reason"] for line in rejects] == ["future"]
    assert comparable(results) == from_a_file(lab.folder, records, key=None, summaries=SHAPE)


def test_a_time_that_runs_ahead_does_not_hold_its_partition_back(lab):
    lab.prepare(partitions=2, key=None, summaries=SHAPE)
    for second in range(0, 120, 10):
        times = [START + second, *[START + 1800] * (second == 0)]
        messages = [(None, json.dumps({"ts": time, "v": 1}).encode()) for time in times]
        lab.kafka.send(lab.input, messages, partition=second // 10 % 2, stamp=1000 * (START + second))
    lab.drain()
    assert (lab.counted(), lab.written()[1]) == (13, [])


@pytest.mark.parametrize(("key", "to_file"), [("kafka.key", False), ("kafka.key", True), ("k", False)])
def test_start_latest_holds_through_a_crash_and_a_new_partition_is_read_whole(lab, key, to_file):
    lab.prepare(partitions=2, key=key, source={"start": "latest"}, **{"sink": {"file": "out.jsonl"}} if to_file else {})
    lab.send(lab.readings(100))
    replica = lab.start()
    lab.catch_up()
    replica.kill()
    lab.send(lab.readings(20))
    lab.kafka.grow(lab.input, 3)
    lab.send([record | {"k": "new"} for record in lab.readings(3)], partition=2)
    replica = lab.start()
    lab.catch_up()
    lab.kafka.grow(lab.input, 4)
    lab.send([record | {"k": "newer"} for record in lab.readings(4)], partition=3)
    lab.catch_up()
    replica.stop()
    lab.drain()
    assert lab.counted() == 27


def test_a_gap_is_named_and_can_be_skipped(lab):
    lab.prepare(partitions=1).send(lab.readings(100))
    lab.drain()
    lab.send(lab.readings(100))
    lab.kafka.delete_before(lab.input, 0, 130)
    log = lab.drain(status=1)
    assert "offsets 100 to 129" in log
    assert "--skip-gap" in log
    assert "offsets 100 to 129" in lab.drain("--skip-gap")
    assert lab.counted() == 170


def test_a_topic_made_anew_with_fewer_partitions_is_a_gap(lab):
    lab.prepare(partitions=2, key="k").send(lab.readings(100))
    lab.drain()
    lab.kafka.admin(lambda admin: admin.delete_topics([lab.input]))
    eventually(lambda: lab.input not in lab.kafka.topics())
    lab.kafka.create(lab.input, 1)
    lab.send(lab.readings(5))
    assert "there is a gap in partition 1" in lab.drain(status=1)
    lab.drain("--skip-gap")
    lab.drain()
    assert lab.counted() == 105


def test_a_drain_takes_every_task_from_running_replicas_and_gives_them_back(lab):
    replica = lab.prepare().start()
    lab.feed()
    lab.catch_up()
    lab.assert_exactly_once()
    lab.shared_as(4)
    lab.feed()
    lab.catch_up()
    replica.stop()


def test_another_key_is_refused_until_a_reset_which_needs_all_replicas_stopped(lab):
    replica = lab.prepare(key="k").start()
    lab.send(lab.readings(100))
    lab.catch_up()
    assert "stop every replica" in lab.command("reset", "pipeline.yaml", "--yes").ends(1)
    replica.kill()
    lab.change(key="kafka.key")
    assert "reset" in lab.drain(status=2)
    assert lab.counted() == 0
    lab.command("reset", "pipeline.yaml", "--yes").ends()
    assert lab.kafka.group_offsets(lab.name) == {}
    lab.drain()
    assert lab.counted() == 100


def test_state_and_results_larger_than_a_message_are_cut_and_come_back_whole(lab, rng):
    small = {"max.message.bytes": "4000"}
    lab.kafka.create(lab.state, settings={"cleanup.policy": "compact", **small})
    lab.kafka.create(lab.output, settings=small)
    lab.prepare(partitions=1, window="1d", summaries={"shape": {"type": "max-error", "value": "v", "buckets": 200}})
    replica = lab.start()
    lab.send([record | {"k": "a"} for record in lab.readings(2000)])
    lab.catch_up()
    replica.kill()
    lab.send([record | {"k": "a"} for record in lab.readings(100)])
    lab.drain()
    chunks, ((whole,), _) = lab.kafka.lines(lab.output), lab.undisturbed()
    assert [chunk["chunk"] for chunk in chunks] == [{"index": i, "of": len(chunks)} for i in range(len(chunks))]
    assert len({chunk["id"] for chunk in chunks}) == len(chunks) > 3
    assert [bucket for chunk in chunks for bucket in chunk["result"]["buckets"]] == whole["result"]["buckets"]
    latest = {message.key: message.value for message in lab.kafka.messages(lab.state) if b"~" not in message.key}
    assert any(key.endswith(b"/1") for key in latest)
    assert not any(value for key, value in latest.items() if key.endswith(b"/1"))
    with ResultReader([lab.folder.path / "pipeline.yaml"]) as reader:
        assert [record.result for record in reader.records()] == [whole["result"]]


def test_a_source_that_is_absent_or_deleted_is_named_and_never_created(lab):
    assert f"{lab.input} does not exist" in lab.prepare(partitions=0).start().ends(1)
    assert not [topic for topic in lab.kafka.topics() if topic.startswith(lab.name)]
    replica = lab.prepare().start()
    lab.feed()
    lab.catch_up()
    lab.kafka.admin(lambda admin: admin.delete_topics([lab.input]))
    assert f"{lab.input} does not exist" in replica.ends(1)
    assert lab.input not in lab.kafka.topics()


def test_a_wrong_address_ends_a_drain_and_keeps_a_service_unready(lab):
    dead, port = free_ports(2)
    lab.prepare(partitions=0, source={"servers": f"127.0.0.1:{dead}"}, http={"listen": f"127.0.0.1:{port}"})
    service = lab.start()
    eventually(lambda: "cannot reach" in service.log)
    assert ready(port) is False
    lab.change(http=False)
    for log in (lab.drain(status=1), service.stop()):
        assert log.count(f"nothing listens at 127.0.0.1:{dead}") == 1


@pytest.mark.parametrize("options", [(), ("--drain",)])
def test_a_file_goes_to_a_topic_in_flat_rows(lab, options):
    source = {"file": lab.folder.jsonl("in.jsonl", [*lab.readings(500), {"k": "a", "ts": "never"}])}
    sink = {"kafka": {"servers": lab.servers, "topic": lab.output}, "flat": True}
    lab.folder.pipeline(name=lab.name, source=source, key="k", time="ts", summaries=SHAPE, sink=sink, http=False)
    lab.start(*options).ends()
    rows = [row for row in lab.kafka.lines(lab.output) if row["final"]]
    assert sum(row["last"] - row["first"] + 1 for row in rows) == 500
    assert [line["reason"] for line in lab.kafka.lines(f"{lab.output}.rejected")] == ["invalid"]


def test_results_are_read_back_without_those_of_aborted_transactions(lab):
    lab.kafka.create(lab.output, 3)
    lab.prepare(summaries=SHAPE).feed()
    lab.drain()
    lines = lab.kafka.lines(lab.output)
    lab.kafka.send(lab.output, [(b"k0", json.dumps(lines[0] | {"id": "aborted"}).encode())], end="abort")
    with ResultReader([lab.folder.path / "pipeline.yaml"]) as reader:
        assert sorted(record.id for record in reader.records()) == sorted(line["id"] for line in lines)


@pytest.mark.parametrize("flat", [False, True])
def test_query_and_read_take_a_topic_with_late_parts(lab, flat):
    lab.kafka.create(lab.output, 3)
    summaries = SHAPE | {"all": {"type": "archive", "value": "v"}}
    lab.prepare(partitions=2, summaries=summaries, sink={"kafka": {"topic": lab.output}, "flat": flat})
    records = lab.readings(1500)
    lab.send(records[500:] + records[:500])
    lab.start("--drain").ends()
    pipeline, own = lab.folder.path / "pipeline.yaml", [record["v"] for record in records if record["k"] == "k3"]
    assert streamkit.read(pipeline, summary="all", key="k3")["value"].to_pylist() == own
    answers = streamkit.query(pipeline, key="k3").to_pylist()
    assert [answer["summary"] for answer in answers] == ["all", "shape"]
    for answer in answers:
        assert (answer["count_low"], answer["count_high"], answer["max_high"]) == (len(own), len(own), max(own))
        assert answer["mean_low"] <= sum(own) / len(own) <= answer["mean_high"]


def test_a_consumer_quota_slows_a_run_and_loses_nothing(lab):
    lab.prepare(partitions=2, key="k", summaries=SHAPE)
    lab.send([record | {"pad": "x" * 500} for record in lab.readings(2000)])
    set_fetch_quota(lab, 60_000.0)
    try:
        log = lab.start("--drain", prepare=logging_throttled_fetches).ends()
    finally:
        set_fetch_quota(lab, None)
    assert "a fetch was throttled" in log
    assert lab.counted() == 2000


def set_fetch_quota(lab, bytes_a_second):
    text = String("utf-8")
    entity, changes = Array(("type", text), ("name", text)), Array(("key", text), ("to", Float64), ("remove", Boolean))
    request = Schema(("entries", Array(("entity", entity), ("ops", changes))), ("validate_only", Boolean))
    reply = Schema(("throttle_time_ms", Int32), ("entries", Array(("code", Int16), ("why", text), ("entity", entity))))
    entry = [("client-id", "streamkit")], [("consumer_byte_rate", bytes_a_second or 0.0, bytes_a_second is None)]
    alter = requests._unlisted(49, 0, request, reply)([entry], False)
    assert lab.kafka.admin(lambda admin: admin._send_request(alter)).entries[0][0] == 0


def logging_throttled_fetches():
    fetch = requests.fetch_committed

    def logged(*arguments, **options):
        message, parse = fetch(*arguments, **options)
        return Request(
            message, lambda reply: parse(reply) if reply.topics else print("a fetch was throttled") or parse(reply)
        )

    requests.fetch_committed = logged


def test_the_source_and_the_sink_pass_the_public_checks(lab):
    def new_topic(_):
        lab.kafka.create(topic := f"{lab.name}.{uuid.uuid4().hex[:8]}", 2)
        return {"servers": lab.servers, "topic": topic}

    def source(folder):
        settings = new_topic(folder)
        return settings, lambda records: lab.kafka.send(
            settings["topic"], [(r["k"].encode(), json.dumps(r).encode()) for r in records]
        )

    for check in [*source_checks("kafka", source), *sink_checks("kafka", new_topic)]:
        check()
