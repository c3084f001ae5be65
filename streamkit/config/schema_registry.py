"""The `schema_registry` section of a Kafka source."""

from pydantic import SecretStr

from streamkit.config.section import Section


class SchemaRegistry(Section):
    url: str
    username: str | None = None
    password: SecretStr | None = None
