"""The `kafka` sections of sources and sinks."""

import re
from datetime import UTC, date, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator

from streamkit.api import SECOND, Duration, LocalPath, Section

KAFKA_KEY = "kafka.key"
KAFKA_TIMESTAMP = "kafka.timestamp"
KAFKA_TOPIC = "kafka.topic"

_ADDRESS = re.compile(r"(?P<host>\w[\w-]{0,62}(\.[\w-]{1,63})*\.?|\[[0-9a-fA-F:.]+\])(:(?P<port>[0-9]{1,5}))?")


def state_topic(pipeline_name: str) -> str:
    return f"{pipeline_name}.state"


def repartition_topic(pipeline_name: str) -> str:
    return f"{pipeline_name}.repartition"


def _servers(given: Any) -> str:
    """Gives each list of servers one spelling. The message quotes nothing, since a URL may hold a password."""
    listed = given if isinstance(given, list) else [given]
    found = [_ADDRESS.fullmatch(part.strip()) for item in listed for part in str(item).split(",")]
    addresses = {f"{m['host'].lower()}:{int(m['port'] or 9092)}" if m else None for m in found}
    if not all(isinstance(item, str) for item in listed) or not addresses or None in addresses:
        raise ValueError("expected host:port, or several with commas, and no scheme; tls and sasl are set apart")
    if any(m and not 0 < int(m["port"] or 9092) < 65_536 for m in found):
        raise ValueError("a port is a number from 1 to 65535")
    return ",".join(sorted(filter(None, addresses)))


def _topic(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,240}", name) or name in (".", ".."):
        raise ValueError("a topic's name has up to 240 letters, digits, dots, dashes and underscores")
    return name


def _session(timeout: int) -> int:
    if not SECOND <= timeout <= 1800 * SECOND:
        raise ValueError("it must be from 1s to 30m")
    return timeout


Servers = Annotated[str, BeforeValidator(_servers, json_schema_input_type=str | list[str])]


class Tls(Section):
    """The certificates for an encrypted connection to brokers."""

    ca: LocalPath | None = Field(None, description="A PEM file of the authorities to trust, in place of the system's.")
    cert: LocalPath | None = Field(None, description="A PEM file of this client's certificate, if brokers ask for one.")
    key: LocalPath | None = Field(None, description="A PEM file of its key, unless `cert` holds that too.")
    key_password: SecretStr | None = None

    @model_validator(mode="after")
    def _key_has_cert(self) -> Self:
        if (self.key or self.key_password) and not self.cert:
            raise ValueError("a key needs its certificate; add cert")
        return self


_URL = re.compile(r"https?://(\w[\w-]{0,62}(\.[\w-]{1,63})*\.?|\[[0-9a-f:.]+\])(:\d{1,5})?(/[\w./~%:-]*)?", re.I | re.A)


def _url(url: str) -> str:
    """The messages quote nothing, since a URL may hold a password."""
    if "@" in url:
        raise ValueError("keep credentials out of the url, which is logged; they have settings of their own")
    if not (found := _URL.fullmatch(url)) or int((found[3] or ":1")[1:]) > 65_535:
        raise ValueError("expected one address, such as http://registry:8081")
    return url


class SchemaRegistry(Section):
    """Where the schemas of Avro, Protobuf and JSON messages are kept."""

    url: Annotated[str, AfterValidator(_url), AfterValidator(lambda url: url.rstrip("/"))] = Field(
        description="Such as http://registry:8081."
    )
    username: str | None = Field(None, description="With password, for basic authentication.")
    password: SecretStr | None = None
    token: SecretStr | None = Field(None, description="A bearer token, in place of username and password.")
    ca: LocalPath | None = Field(None, description="A PEM file of the authorities to trust, in place of the system's.")
    cert: LocalPath | None = Field(None, description="A PEM file of this client's certificate.")
    key: LocalPath | None = Field(None, description="A PEM file of its key, unless `cert` holds that too.")

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, given: Any) -> Any:
        return given if isinstance(given, dict) else {"url": given}

    @model_validator(mode="after")
    def _one_way_in(self) -> Self:
        if bool(self.username) != bool(self.password):
            raise ValueError("username and password go together")
        if self.token and self.username:
            raise ValueError("give either token, or username and password")
        if self.token and not re.fullmatch(r"[!-~]+", self.token.get_secret_value()):
            raise ValueError("a token has no spaces, line breaks or characters beyond ASCII")
        if self.key and not self.cert:
            raise ValueError("a key needs its certificate; add cert")
        return self


class Sasl(Section):
    """The login to brokers: a username and password, or with `OAUTHBEARER` an OAuth client."""

    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]
    username: str | None = None
    password: SecretStr | None = None
    token_url: Annotated[str, AfterValidator(_url)] | None = Field(None, description="OAuth's token endpoint.")
    client_id: str | None = None
    client_secret: SecretStr | None = None
    scope: str | None = Field(None, description="The scopes to ask for, with spaces between them.")
    extensions: dict[Annotated[str, Field(pattern=r"^[A-Za-z]+$")], Annotated[str, Field(pattern=r"^[ -~]+$")]] = Field(
        {}, description="Sent to brokers with the token, such as logicalCluster."
    )
    ca: LocalPath | None = Field(None, description="A PEM file of the authorities that the token server's is from.")

    @model_validator(mode="after")
    def _fits_mechanism(self) -> Self:
        password, client = ["username", "password"], ["token_url", "client_id", "client_secret"]
        oauth = self.mechanism == "OAUTHBEARER"
        needed, foreign = (client, password) if oauth else (password, [*client, "scope", "extensions", "ca"])
        if absent := [name for name in needed if getattr(self, name) is None]:
            raise ValueError(f"{self.mechanism} needs {' and '.join(absent)}")
        if given := [name for name in foreign if getattr(self, name)]:
            raise ValueError(f"{self.mechanism} takes no {given[0]}")
        return self


class Protobuf(Section):
    """The type of Protobuf messages that are not framed by a schema registry."""

    descriptor: LocalPath = Field(description="What `protoc --include_imports --descriptor_set_out` writes.")
    message: str | None = Field(None, description="The type's full name, unless the last file declares only one.")


def _start(given: Any) -> Any:
    if given in ("earliest", "latest"):
        return given
    try:
        moment = datetime.fromisoformat(given.isoformat() if isinstance(given, date) else given)
    except (TypeError, ValueError):
        raise ValueError("expected earliest, latest, or a time such as 2026-03-01T00:00:00Z") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _pattern(given: str) -> str:
    try:
        re.compile(given)
    except re.error as error:
        raise ValueError(f"it is not a regular expression ({error.msg}); write .* for any text") from None
    return given


TopicName = Annotated[str, AfterValidator(_topic)]


class KafkaSettings(Section):
    """How to connect to a cluster."""

    servers: Servers | None = Field(None, description="host:port. Default: the source's, with its tls and sasl.")
    tls: Tls | bool = Field(False, description="true trusts the system's authorities.")
    sasl: Sasl | None = None

    def addresses(self) -> list[tuple[str, int]]:
        places = (server.rpartition(":") for server in str(self.servers).split(","))
        return [(host.strip("[]"), int(port)) for host, _, port in places]


class KafkaSink(KafkaSettings):
    """A topic to write to."""

    topic: TopicName


class KafkaSource(KafkaSettings):
    """The topics to read, and how their messages are encoded."""

    servers: Servers = Field(description="host:port of one or more brokers.")
    topic: Annotated[
        list[TopicName],
        BeforeValidator(lambda given: given if isinstance(given, list) else [given], str | list[str]),
        AfterValidator(lambda names: sorted(set(names))),
    ] = Field([], description="A topic, or a list of them.")
    pattern: Annotated[str, AfterValidator(_pattern)] | None = Field(
        None, description="In place of topic: a regular expression that whole names must match."
    )
    start: Annotated[Literal["earliest", "latest"] | datetime, BeforeValidator(_start, str)] = Field(
        "earliest", description="Where a pipeline without state begins: earliest, latest or a time."
    )
    key_format: Literal["text", "int32", "int64", "uuid", "hex"] = Field(
        "text", description="How the bytes of a message's key become kafka.key."
    )
    repartition: int | None = Field(
        None, ge=2, le=64, strict=True, description="The number of tasks to spread the keys over."
    )
    session_timeout: Annotated[Duration, AfterValidator(_session)] = Field(
        10 * SECOND, description="How long a silent replica keeps its tasks. Default: 10s."
    )
    schema_registry: SchemaRegistry | None = None
    protobuf: Protobuf | None = None

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        if bool(self.topic) == bool(self.pattern):
            raise ValueError("give either topic or pattern")
        if self.schema_registry and self.protobuf:
            raise ValueError("give either schema_registry or protobuf; a registry has the descriptors itself")
        return self

    @property
    def only_topic(self) -> str | None:
        return self.topic[0] if len(self.topic) == 1 else None
