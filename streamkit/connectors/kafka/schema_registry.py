"""Fetches schemas from a Schema Registry. An outage is waited out: it never costs a record."""

import base64
import re
import uuid
from collections.abc import Collection
from typing import NamedTuple
from urllib.parse import quote, urlencode

import anyio
import msgspec

from streamkit.api import StreamkitError
from streamkit.connectors.kafka.outages import Server
from streamkit.connectors.kafka.settings import SchemaRegistry
from streamkit.connectors.kafka.wire.errors import UnavailableError
from streamkit.connectors.kafka.wire.tls import HttpClient, tls_context

REPLICATION_SECONDS = 0.25
"""A replica of the registry may not have heard of a new schema yet, so it is asked again after this time."""
_ABSENT_SECONDS = 60
_LAST_ID = 2**31 - 1
"""The registry takes a larger id for a wrong address."""
_NOT_FOUND = {40401, 40402, 40403}
"""The registry's codes for a subject, a version and a schema that it does not have."""


class SchemaId(NamedTuple):
    """How a message names its schema. A number means something only within its subject's context."""

    subject: str
    frame: bytes
    """A zero byte and a number of 4 bytes, or a one and a GUID of 16."""


class Schema(NamedTuple):
    """A schema as the registry keeps it."""

    kind: str
    """AVRO, JSON or PROTOBUF."""
    text: str
    references: tuple[tuple[str, str], ...]
    """The names and texts of the schemas that it refers to. Each comes after those that it refers to itself."""


class _Reference(msgspec.Struct):
    """One schema's use of another."""

    name: str
    subject: str
    version: int


class _Reply(msgspec.Struct):
    """The parts of the registry's reply that we read."""

    schema: str
    kind: str | None = msgspec.field(default=None, name="schemaType")
    subject: str | None = None
    references: list[_Reference] | None = None


class RegistryClient:
    """Fetches each schema once, with its references."""

    def __init__(self, settings: SchemaRegistry, *, patient: bool) -> None:
        self._url, self._authorization = settings.url, _authorization(settings)
        self.server = Server(f"the schema registry at {self._url}", patient=patient)
        context = tls_context("schema_registry", settings.ca, settings.cert, settings.key)
        self._http = HttpClient(self.server.name, context, "schema_registry.ca")
        self._schemas: dict[SchemaId, Schema] = {}
        self._absent: dict[SchemaId, float] = {}
        """Until when each id that the registry did not have is not asked for again."""

    async def schemas(self, ids: Collection[SchemaId]) -> dict[SchemaId, Schema]:
        """Those of the schemas that the registry has. Raises `StreamkitError` if it refuses access."""
        now = anyio.current_time()
        self._absent = {schema: until for schema, until in self._absent.items() if until > now}
        asked = sorted(set(ids) - self._schemas.keys() - self._absent.keys())
        if absent := [schema for schema in asked if not await self._fetch(schema)]:
            await anyio.sleep(REPLICATION_SECONDS)
            for schema in absent:
                if not await self._fetch(schema):
                    self._absent[schema] = anyio.current_time() + _ABSENT_SECONDS
        return {schema: self._schemas[schema] for schema in ids if schema in self._schemas}

    async def _fetch(self, schema: SchemaId) -> bool:
        reply = None
        if schema.frame[0]:
            reply = await self._get(f"/schemas/guids/{uuid.UUID(bytes=schema.frame[1:])}")
        elif 0 < (number := int.from_bytes(schema.frame)) <= _LAST_ID:
            # The subject finds the id in its own context. Some registries then miss an id of any other subject.
            path = f"/schemas/ids/{number}"
            reply = await self._get(f"{path}?{urlencode({'subject': schema.subject})}") or await self._get(path)
        if reply:
            references: dict[str, str] = {}
            if (kind := reply.kind or "AVRO") != "JSON":
                await self._add_references(reply, "", references, set())
            self._schemas[schema] = Schema(kind, reply.schema, tuple(references.items()))
        return reply is not None

    async def _add_references(self, reply: _Reply, context: str, texts: dict[str, str], begun: set[str]) -> None:
        """A reference that names no context lies in that of the schema that has it."""
        context = found[0] if (found := re.match(r":\.[^:]*:", reply.subject or "")) else context
        for reference in reply.references or ():
            if reference.name not in begun:
                begun.add(reference.name)
                subject = reference.subject if reference.subject.startswith(":.") else context + reference.subject
                if inner := await self._get(
                    f"/subjects/{quote(subject, safe='')}/versions/{reference.version}?deleted=true"
                ):
                    await self._add_references(inner, context, texts, begun)
                    texts[reference.name] = inner.schema

    async def _get(self, path: str) -> _Reply | None:
        return await self.server.retry(lambda: self._ask(path))

    async def _ask(self, path: str) -> _Reply | None:
        """`None` only if the registry itself says that it has no such schema."""
        accept = "application/vnd.schemaregistry.v1+json, */*"
        status, body = await self._http.ask(self._url + path, accept, self._authorization)
        if status in (401, 403):
            hint = "check its username and password, or its token"
            raise StreamkitError(f"{self.server.name} refuses access (status {status}); {hint}")
        try:
            if status == 200:
                return msgspec.json.decode(body, type=_Reply)
            if status == 404 and msgspec.json.decode(body, type=dict).get("error_code") in _NOT_FOUND:
                return None
        except ValueError:
            pass
        if status == 404 and "/guids/" in path:
            # A registry from before GUIDs has no such route, and so no such schema. But a proxy whose registry is down
            # may answer alike, so the registry has to show itself on a route that all have.
            await self._ask(f"/schemas/ids/{_LAST_ID}")
            return None
        raise UnavailableError(f"its reply has the status {status}, and no schema")


def _authorization(settings: SchemaRegistry) -> str | None:
    if settings.token:
        return f"Bearer {settings.token.get_secret_value()}"
    if settings.username and settings.password:
        login = f"{settings.username}:{settings.password.get_secret_value()}"
        return "Basic " + base64.b64encode(login.encode()).decode()
    return None
