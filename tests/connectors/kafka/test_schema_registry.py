"""Avro and framed JSON, from messages to batches, with schemas fetched over HTTP."""

import ssl
import subprocess
import urllib.request
import uuid
from datetime import UTC, datetime
from decimal import Decimal

import anyio
import numpy as np
import pytest
import trustme

from streamkit.api import SECOND, StreamkitError
from streamkit.config.problems import SettingError
from tests.connectors.kafka.avro import frame, record_of, writer
from tests.connectors.kafka.decoding import reader
from tests.connectors.kafka.registry_server import RegistryServer
from tests.formats.reading import POINTS, mutated

READING = record_of(v="double")


async def test_schemas_evolve_and_are_fetched_once(registry):
    old, new = writer(registry, record_of(v="int")), writer(registry, record_of(note="string", v=["null", "double"]))
    without, as_json = writer(registry, record_of(w="long")), registry.register({"type": "object"}, schemaType="JSON")
    messages = [old({"v": 1}), new({"note": "é", "v": 2.5}), new({"note": "", "v": None}), without({"w": 9})]
    read = reader(registry.url)
    for _ in range(2):
        found = await read(*messages, frame(as_json, b'{\n"v": 3}'), b'{"v": 4}', None)
        assert (found.values, found.rejected) == ([1, 2.5, None, None, 3, 4], [])
    assert len(registry.asked) == 4


@pytest.mark.parametrize("unit", ["timestamp-millis", "timestamp-micros", "local-timestamp-millis", "timestamp-nanos"])
async def test_logical_types(registry, unit):
    amount = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    schema = record_of(t={"type": "long", "logicalType": unit}, v=amount, k={"type": "string", "logicalType": "uuid"})
    time, key = 1_710_428_645_250_000_000, uuid.UUID(int=7)
    count = time // {"millis": 10**6, "micros": 1000, "nanos": 1}[unit.split("-")[-1]]
    message = writer(registry, schema)({"t": count, "v": Decimal("-0.30"), "k": key})
    assert (await reader(registry.url, key="k", time="t")(message)).records == [(0, str(key), time, -0.3)]


async def test_a_date_with_a_time_of_day(registry):
    schema = record_of(
        d={"type": "int", "logicalType": "date"}, t={"type": "int", "logicalType": "time-millis"}, v="int"
    )
    moment = datetime(2024, 3, 14, 15, 4, 5, tzinfo=UTC)
    message = writer(registry, schema)({"d": moment.date(), "t": moment.time(), "v": 1})
    (record,) = (await reader(registry.url, time={"field": ["d", "t"]})(message)).records
    assert record.time == int(moment.timestamp()) * SECOND


async def test_references_and_arrays(registry):
    place = record_of("Place", v={"type": "array", "items": "float"})
    registry.register(place, "places")
    references = [{"name": "Place", "subject": "places", "version": 1}]
    write = writer(registry, record_of(at="Place"), record_of(at=place), references=references)
    read = reader(registry.url, summaries={"s": POINTS["s"] | {"point": "at.v"}})
    assert (await read(write({"at": {"v": [1.5, 2]}}))).values == [[1.5, 2]]


async def test_a_framed_key_is_its_text(registry):
    keys = [writer(registry, "string")("007"), writer(registry, "long")(7), b"plain"]
    found = await reader(registry.url, key="kafka.key")(*[b'{"v": 1}'] * 3, keys=keys)
    assert [record.key for record in found.records] == ["007", "7", "plain"]


async def test_nan_is_missing_and_an_infinity_invalid(registry):
    write = writer(registry, READING)
    missing, invalid = (await reader(registry.url)(write({"v": np.nan}), write({"v": -np.inf}))).values
    assert missing is None and "infinite" in invalid.cause


async def test_a_message_that_cannot_be_read_costs_one_record(registry):
    good, other = writer(registry, READING)({"v": 1}), registry.register("", schemaType="THRIFT")
    found = await reader(registry.url)(good[:-1], good + b"x", frame(99, b"x"), frame(other, b"x"), b"", good)
    assert found.values == [1]
    causes = ["not Avro of the schema", "not Avro of the schema", "does not have", "none of Avro", "empty"]
    assert all(cause in found.faults[offset] for offset, cause in enumerate(causes))


async def test_a_frame_without_a_registry_names_the_setting():
    assert "set schema_registry" in (await reader(None)(frame(1, b"x"))).faults[0]


async def test_an_outage_is_waited_out_and_rejects_nothing(registry, caplog):
    registry.faults = [None, (503, "busy"), (500, '{"error_code": 50001}'), (404, "<html>"), (200, "<html>"), (429, "")]
    found = await reader(registry.url)(writer(registry, READING)({"v": 1}))
    assert (found.values, found.rejected, caplog.text.count("cannot reach the schema registry")) == ([1], [], 1)


async def test_a_drain_ends_if_the_registry_has_never_answered_and_waits_once_it_has(registry):
    read = reader(registry.url, patient=False)
    first, second = (writer(registry, record_of(v=kind))({"v": 1}) for kind in ("int", "long"))
    registry.faults = [(404, "<html>")]
    with pytest.raises(StreamkitError, match=r"cannot reach the schema registry .* 404.*check the address"):
        await read(first)
    await read(first)
    registry.faults = [None] * 3
    assert (await read(second)).values == [1]


async def test_a_registry_without_guids_is_told_from_a_proxy_whose_registry_is_down(registry):
    guid, page = uuid.UUID(int=7), (404, "<html>")
    message = b"\1" + guid.bytes + writer(registry, READING)({"v": 1})[5:]
    registry.faults = [page, (404, '{"error_code": 40403}')] * 2
    assert "does not have" in (await reader(registry.url + "/")(message)).faults[0]
    registry.routes[f"/schemas/guids/{guid}"] = registry.routes["/schemas/ids/1"]
    registry.faults = [(404, '{"message": "no route"}')] * 4
    assert (await reader(registry.url)(message)).values == [1]


async def test_a_replica_that_has_not_heard_of_a_schema_is_asked_again(registry):
    registry.faults = [(404, '{"error_code": 40403}')]
    assert (await reader(registry.url)(writer(registry, READING)({"v": 1}))).values == [1]


@pytest.mark.parametrize(
    ("credentials", "header"),
    [({"username": "ann", "password": "s3cret"}, "Basic YW5uOnMzY3JldA=="), ({"token": "s3cret"}, "Bearer s3cret")],
)
async def test_authentication(registry, credentials, header):
    message, connection = writer(registry, READING)({"v": 1}), {"url": registry.url, **credentials}
    with pytest.raises(StreamkitError, match="refuses access") as refusal:
        await reader(connection)(message)
    assert "s3cret" not in str(refusal.value)
    registry.authorization = header
    assert (await reader(connection)(message)).values == [1]


def test_credentials_in_the_url_are_refused_unquoted():
    with pytest.raises(SettingError, match="keep credentials out") as refusal:
        reader("http://ann:s3cret@127.0.0.1:1")
    assert "s3cret" not in str(refusal.value)


async def test_tls_with_a_client_certificate(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    files = {"ca": str(tmp_path / "ca.pem"), "cert": str(tmp_path / "client.pem")}
    authority.cert_pem.write_to_path(files["ca"])
    authority.issue_cert("client").private_key_and_cert_chain_pem.write_to_path(files["cert"])
    with RegistryServer(context) as registry:
        message = writer(registry, READING)({"v": 1})
        assert (await reader({"url": registry.url, **files})(message)).values == [1]
        with pytest.raises(StreamkitError, match="not trusted"):
            await reader(registry.url)(message)


async def test_fuzzed_messages_are_each_read_or_rejected(registry, rng):
    more = {"type": "map", "values": {"type": "array", "items": "long"}}
    write = writer(registry, record_of(k="string", v=["null", "double"], more=more, next=["null", "Reading"]))
    inner = {"k": "b", "v": None, "more": {}, "next": None}
    sound = write({"k": "a", "v": 1.5, "more": {"x": [1, 2]}, "next": inner})
    pieces = [b"\0", b"\x02", b"\x01", b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f"]
    messages = [sound[:5] + mutated(rng, sound[5:], pieces, 2) for _ in range(5000)]
    found = await reader(registry.url, key="k")(*messages, sound[:5] + b"\0\0\0\x02" * 10_000)
    assert sorted([record.line for record in found.records] + list(found.faults)) == list(range(5001))
    assert len(found.records) > 100 and "64 levels" in found.faults[5000]


@pytest.mark.parametrize(
    ("items", "item"),
    [("null", None), ({"type": "null"}, None), (record_of("Inner", a="null"), {"a": None}), ("Known", {})],
)
async def test_an_array_of_items_without_bytes_cannot_claim_any_length(registry, items, item):
    schema = record_of(first=record_of("Known"), none=["null", {"type": "array", "items": items}], v="int")
    good = writer(registry, schema)({"first": {}, "none": [item] * 100, "v": 7})
    found = await reader(registry.url)(good[:6] + b"\x80" * 8 + b"\x01" + good[8:], good)
    assert found.values == [7] and "not Avro of the schema" in found.faults[0]


@pytest.mark.parametrize(
    ("kind", "data"),
    [
        ({"type": "string"}, b"\2a"),
        ({"type": "enum", "name": "E", "symbols": ["A"], "default": "B"}, b"\0"),
        ({"type": "bytes", "logicalType": "decimal", "precision": 2, "scale": 5}, b"\2a"),
        ({"type": "bytes", "logicalType": "decimal"}, b"\2a"),
        ({"type": "fixed", "name": "F", "size": 1, "logicalType": "decimal", "precision": 30}, b"a"),
        ({"type": "long", "logicalType": "timestamp-millis"}, b"\xfe" + b"\xff" * 8 + b"\1"),
        ({"type": "int", "logicalType": "date"}, b"\xfe\xff\xff\xff\x0f"),
        ({"type": "int", "logicalType": "time-millis"}, b"\1"),
        ({"type": "string", "logicalType": "uuid"}, b"\0"),
    ],
)
async def test_a_field_that_is_not_read_costs_nothing_whatever_its_default_or_value(registry, kind, data):
    schema = record_of(other=kind, v="int")
    schema["fields"][0]["default"] = None
    assert (await reader(registry.url)(frame(registry.register(schema), data + b"\x0e"))).values == [7]


async def test_a_time_beyond_the_calendar_is_invalid_and_not_taken_for_another_unit(registry):
    write = writer(registry, record_of(t={"type": "long", "logicalType": "timestamp-millis"}, v="int"))
    found = await reader(registry.url, time="t")(write({"t": 1_700_000_000_000_000, "v": 1}))
    assert (found.records, [line["reason"] for line in found.rejected]) == ([], ["invalid"])


async def test_a_schema_that_is_not_valid_costs_only_its_own_messages(registry):
    found = await reader(registry.url)(frame(registry.register(record_of(v="Unknown")), b"\0"), b'{"v": 1}')
    assert found.values == [1] and "not valid Avro" in found.faults[0]


async def test_a_union_of_references(registry):
    kinds = [record_of("Hot", v="int"), record_of("Cold", note="string", v="double")]
    references = [{"name": kind["name"], "subject": kind["name"], "version": 1} for kind in kinds]
    for kind in kinds:
        registry.register(kind, kind["name"])
    write = writer(registry, ["Hot", "Cold"], kinds, references=references)
    assert (await reader(registry.url)(write({"v": 1}), write({"note": "", "v": 2.5}))).values == [1, 2.5]


async def test_an_id_and_its_references_are_looked_up_in_the_context_of_the_topics_subject(registry):
    message = writer(registry, record_of(w="string"), record_of(v="int"))({"v": 3})
    registry.register(record_of(v="int"), "%3A.eu%3Ainner")
    references = [{"name": "Reading", "subject": "inner", "version": 1}]
    in_context = {"schema": '"Reading"', "subject": ":.eu:in-value", "references": references}
    registry.routes["/schemas/ids/1?subject=in-value"] = in_context
    assert (await reader(registry.url)(message)).values == [3]


def test_an_authority_without_a_key_usage_is_trusted_under_strict_defaults(tmp_path, monkeypatch):
    def strict(**options):  # Python 3.13 has this flag by default.
        context = usual(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    usual = ssl.create_default_context
    monkeypatch.setattr(ssl, "create_default_context", strict)
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for command in (
        f"{request} -subj /CN=ca -keyout ca.key -out ca.pem",
        f"{request} -subj /CN=s -keyout s.key -out s.pem -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1",
    ):
        subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(tmp_path / "s.pem", tmp_path / "s.key")
    with RegistryServer(context) as registry:
        message, ca = writer(registry, READING)({"v": 1}), tmp_path / "ca.pem"
        with pytest.raises(OSError, match="key usage"):
            urllib.request.urlopen(registry.url, context=strict(cafile=ca))
        assert anyio.run(reader({"url": registry.url, "ca": str(ca)}), message).values == [1]
        with pytest.raises(StreamkitError, match="use a host name"):
            anyio.run(reader({"url": registry.url.replace("127.0.0.1", "localhost"), "ca": str(ca)}), message)
