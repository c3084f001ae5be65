"""The `kafka` sections of sources and sinks."""

from typing import Annotated, Literal

from pydantic import Field, SecretStr

from streamkit.config.schema_registry import SchemaRegistry
from streamkit.config.section import LocalPath, Section

Topic = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,240}$")]


class Tls(Section):
    ca: LocalPath | None = None
    cert: LocalPath | None = None
    key: LocalPath | None = None
    key_password: SecretStr | None = None


class Sasl(Section):
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
    username: str
    password: SecretStr


class KafkaSink(Section):
    topic: Topic
    servers: str | None = None
    """When the pipeline is loaded, a sink without `servers` takes the whole connection of the source."""
    tls: Tls | bool = False
    sasl: Sasl | None = None


class KafkaSource(KafkaSink):
    servers: str
    start: Literal["earliest", "latest"] = "earliest"
    schema_registry: SchemaRegistry | None = None
