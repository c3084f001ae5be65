"""What messages may hold, on a real broker."""

import json
import urllib.request
import uuid

import pytest

from deploy.kafka.broker import free_ports
from tests.connectors.kafka import protobuf
from tests.connectors.kafka.avro import frame, record_of, writer
from tests.connectors.kafka.registry_server import RegistryServer
from tests.folder import eventually
from tests.kafka.lab import START
from tests.kafka.probes import ready
from tests.kafka.test_service import SHAPE, comparable, from_a_file

pytestmark = pytest.mark.xdist_group("kafka")


def test_avro_gives_what_a_file_gives_through_an_outage_and_a_new_schema(lab):
    fields = {"ts": "long", "v": "double", "w": "double"}
    with RegistryServer() as registry:
        key, old = writer(registry, "string"), writer(registry, record_of(**fields))
        new = writer(registry, record_of(k="string", **fields))
        registry.authorization, registry.faults = "Bearer s3cret", [None, (503, "")]
        records = lab.prepare(source={"schema_registry": {"url": registry.url, "token": "s3cret"}}).readings(900)
        messages = [(key(record["k"]), (new if i > 500 else old)(record)) for i, record in enumerate(records)]
        lab.kafka.send(lab.input, [*messages, (key("k0"), frame(99, b"x"))])
        log = lab.drain()
    results, rejects = lab.written()
    assert comparable(results) == from_a_file(lab.folder, records)
    assert ["does not have" in line["message"] for line in rejects] == [True]
    assert registry.faults == [] and "s3cret" not in log


def test_avro_as_java_writes_it_with_ids_in_frames_or_headers(lab):
    unread = {
        "until": {"type": "long", "logicalType": "timestamp-millis"},
        "id": {"type": "string", "logicalType": "uuid"},
    }
    plain = record_of(ts="long", v="double", until="long", id="string", price="bytes")
    odd = record_of(ts="long", v="double", **unread, price={"type": "bytes", "logicalType": "decimal", "precision": 0})
    odd["fields"][3]["default"] = None
    with RegistryServer() as registry:
        registry.register(odd, "odd")
        references = [{"name": "Reading", "subject": "odd", "version": 1}]
        write, key = (
            writer(registry, ["null", "Reading"], ["null", plain], references=references),
            writer(registry, "string"),
        )
        records = lab.prepare(source={"schema_registry": registry.url}, summaries=SHAPE).readings(60)
        messages = [(key(r["k"]), write(r | {"until": 2**63 - 1, "id": "", "price": b"1"})) for r in records]
        guid, number = uuid.uuid4(), int.from_bytes(messages[0][1][:5])
        registry.routes[f"/schemas/guids/{guid}"] = registry.routes[f"/schemas/ids/{number}"]
        lab.kafka.send(lab.input, messages[:30], partition=0)
        headers = [("__key_schema_id", messages[0][0][:5]), ("__value_schema_id", b"\1" + guid.bytes)]
        lab.kafka.send(lab.input, [(k[5:], v[5:]) for k, v in messages[30:]], partition=0, headers=headers)
        lab.drain()
        assert f"/schemas/ids/{number}?subject={lab.input}-value" in registry.asked
    results, rejects = lab.written()
    assert (comparable(results), rejects) == (from_a_file(lab.folder, records, summaries=SHAPE), [])


def test_while_the_registry_is_down_a_service_is_unready_and_its_lag_grows(lab):
    def lag():
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as reply:
            lines = reply.read().decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith("streamkit_lag_records"))

    (port,) = free_ports(1)
    with RegistryServer() as registry:
        write = writer(registry, record_of(ts="long", v="double", w="double"))
        replica = lab.prepare(1, {"schema_registry": registry.url}, http={"listen": f"127.0.0.1:{port}"}).start()
        eventually(lambda: ready(port))
        registry.faults = [(503, "")] * 1000
        for _ in range(2):
            lab.kafka.send(lab.input, [(b"a", write(record)) for record in lab.readings(20)])
            eventually(lambda: ready(port) is False and lag() == lab.sent)
        eventually(lambda: "cannot reach the schema registry" in replica.log)
        registry.faults = []
        eventually(lambda: ready(port) and lag() == 0)
        assert replica.stop().count("cannot reach") == 1


def test_keys_of_javas_long_serializer_need_their_format_and_are_then_numbers(lab):
    records = lab.prepare(summaries=SHAPE).readings(30)
    lab.kafka.send(lab.input, [((100 * (i % 3)).to_bytes(8), json.dumps(r).encode()) for i, r in enumerate(records)])
    assert "set key_format" in lab.drain(status=1)
    lab.change(source={"key_format": "int64"})
    lab.drain()
    assert [(line["key"], line["count"]) for line in lab.written()[0]] == [("0", 10), ("100", 10), ("200", 10)]


@pytest.mark.parametrize("framed", [False, True])
def test_protobuf_gives_what_a_file_gives(lab, framed):
    reading, records = protobuf.compile_types(lab.folder.path)["plant.Reading"], lab.readings(400)
    values = [reading(v=r["v"], w=r["w"], ts={"seconds": r["ts"]}).SerializeToString() for r in records]
    with RegistryServer() as registry:
        number, plain = protobuf.register(registry), {"descriptor": "plant.desc", "message": "plant.Reading"}
        lab.prepare(source={"schema_registry": registry.url} if framed else {"protobuf": plain})
        values = [frame(number, b"\0" + value) if framed else value for value in values]
        lab.kafka.send(lab.input, [(r["k"].encode(), value) for r, value in zip(records, values, strict=True)])
        lab.drain()
    assert comparable(lab.written()[0]) == from_a_file(lab.folder, records)


@pytest.mark.parametrize("explode", [False, True])
def test_a_message_holds_several_records_and_a_key_with_kafka_key_has_a_task_for_each_partition(lab, explode):
    prefix = "readings." if explode else ""
    summaries = {"shape": SHAPE["shape"] | {"value": f"{prefix}v"}}
    sections = {"key": ["kafka.key", f"{prefix}tag"], "time": f"{prefix}ts", "summaries": summaries}
    replica = lab.prepare(partitions=3, decoding={"explode": "readings"} if explode else {}, **sections).start()
    messages = []
    for number in range(40):
        items = [
            {"tag": "ab"[i % 2], "ts": START + 200 * number + i, "v": i if number else "x" * (i == 3) or i}
            for i in range(6)
        ]
        messages.append((b"pump-%d" % (number % 4), json.dumps({"readings": items} if explode else items).encode()))
    lab.kafka.send(lab.input, messages)
    lab.sent = len(messages)
    lab.catch_up()
    lab.shared_as(3)
    replica.kill()
    lab.drain()
    results, (rejected,) = lab.written()
    assert (lab.counted(), rejected["source"]["index"]) == (239, 3)
    assert {line["key"] for line in results} == {f"pump-{n}/{tag}" for n in range(4) for tag in "ab"}
    assert (results, [rejected]) == lab.undisturbed()


def test_a_repeated_hour_is_told_apart_across_a_restart(lab):
    local = ["02:30:00", "02:50:00", "02:10:00", "02:20:00", "03:10:00"]
    lab.prepare(partitions=2, key="k", time={"field": "ts", "timezone": "Europe/Berlin"}, summaries=SHAPE)
    for times in (local[:3], local[3:]):
        replica = lab.start()
        for partition, key in enumerate("ab"):
            lab.send([{"k": key, "ts": f"2023-10-29 {time}", "v": 1} for time in times], partition=partition)
        lab.sent += 2 * len(times)
        lab.catch_up()
        replica.kill()
    lab.drain()
    assert [(line["window"]["start"][11:13], line["count"]) for line in lab.written()[0]] == [
        ("00", 2),
        ("01", 2),
        ("02", 1),
    ] * 2
