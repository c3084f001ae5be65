"""TLS, SASL and permissions, on a broker that has them all."""

import pytest
import trustme
from aiokafka.protocol.admin import CreateAclsRequest
from cryptography.hazmat.primitives import serialization

from deploy.kafka.broker import Cluster, free_ports
from tests.connectors.kafka.token_server import TokenServer
from tests.folder import eventually
from tests.kafka.brokers import HASTY

pytestmark = pytest.mark.xdist_group("secured-kafka")

PASSWORD, KEY_PASSWORD, WRONG = "open-sesame", "key-sesame", "not-the-password"
LOGIN = "org.apache.kafka.common.security"
TOPIC, GROUP, TRANSACTIONAL_ID = 2, 3, 5
READ, WRITE, DESCRIBE_CONFIGS = 3, 4, 10
LITERAL, PREFIXED = 3, 4


def pkcs8(certificate, password=None):
    key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    lock = serialization.BestAvailableEncryption(password.encode()) if password else serialization.NoEncryption()
    return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, lock)


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("secured"), trustme.CA()
    server, client = authority.issue_cert("127.0.0.1"), authority.issue_cert("client", common_name="admin")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    (folder / "server.pem").write_bytes(pkcs8(server) + server.cert_chain_pems[0].bytes())
    (folder / "client.pem").write_bytes(client.cert_chain_pems[0].bytes())
    (folder / "client.key").write_bytes(pkcs8(client, KEY_PASSWORD))
    settings = HASTY | {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "server.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": folder / "ca.pem",
        "ssl.principal.mapping.rules": "RULE:^.+$/admin/",
        "listener.name.mutual.ssl.client.auth": "required",
        "listener.name.login.sasl.enabled.mechanisms": "PLAIN",
        "listener.name.login.plain.sasl.jaas.config": (
            f'{LOGIN}.plain.PlainLoginModule required user_admin="{PASSWORD}" user_app="{PASSWORD}";'
        ),
        "listener.name.both.sasl.enabled.mechanisms": "SCRAM-SHA-256,SCRAM-SHA-512",
        "listener.name.both.scram-sha-256.sasl.jaas.config": f"{LOGIN}.scram.ScramLoginModule required;",
        "listener.name.both.scram-sha-512.sasl.jaas.config": f"{LOGIN}.scram.ScramLoginModule required;",
        "listener.name.oauth.sasl.enabled.mechanisms": "OAUTHBEARER",
        "listener.name.oauth.oauthbearer.sasl.jaas.config": (
            f'{LOGIN}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="admin";'
        ),
        "listener.name.oauth.oauthbearer.connections.max.reauth.ms": 3_600_000,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:admin",
    }
    users = [f"--add-scram=SCRAM-SHA-{bits}=[name=admin,password={PASSWORD}]" for bits in (256, 512)]
    listeners = {"TLS": "SSL", "MUTUAL": "SSL", "LOGIN": "SASL_PLAINTEXT", "BOTH": "SASL_SSL", "OAUTH": "SASL_SSL"}
    with Cluster(folder, listeners=listeners, settings=settings, format_options=users) as cluster:
        cluster.folder = folder
        yield cluster


@pytest.fixture
def connected(labs, secured, folder):
    def connect(listener, *, host="127.0.0.1", **source):
        for name in ("ca.pem", "client.pem", "client.key"):
            folder.write(name, (secured.folder / name).read_bytes())
        return labs(secured.servers, f"{host}:{secured.ports[listener][0]}").prepare(partitions=1, source=source)

    return connect


def login(mechanism="PLAIN", username="admin", password=PASSWORD):
    return {"mechanism": mechanism, "username": username, "password": password}


TRUST = {"ca": "ca.pem"}
IDENTITY = TRUST | {"cert": "client.pem", "key": "client.key", "key_password": KEY_PASSWORD}


@pytest.mark.parametrize(
    ("listener", "source"),
    [
        ("MUTUAL", {"tls": IDENTITY}),
        ("LOGIN", {"sasl": login()}),
        ("BOTH", {"tls": TRUST, "sasl": login("SCRAM-SHA-256")}),
        ("BOTH", {"tls": TRUST, "sasl": login("SCRAM-SHA-512")}),
    ],
)
def test_it_runs_over(connected, listener, source):
    lab = connected(listener, **source)
    lab.feed()
    lab.assert_exactly_once()


@pytest.mark.parametrize(
    ("listener", "source", "status", "words"),
    [
        ("LOGIN", {"sasl": login(password=WRONG)}, 1, "refused the login"),
        ("BOTH", {"tls": TRUST, "sasl": login("SCRAM-SHA-512", password=WRONG)}, 1, "refused the login"),
        ("LOGIN", {"sasl": login("SCRAM-SHA-256")}, 1, "does not offer this sasl.mechanism"),
        ("CLIENT", {"sasl": login()}, 1, "takes no login"),
        ("LOGIN", {}, 1, "may expect tls, or sasl"),
        ("TLS", {"tls": True}, 1, "set tls.ca"),
        ("TLS", {"tls": TRUST, "host": "localhost"}, 1, "use a host name"),
        ("MUTUAL", {"tls": TRUST}, 1, "a client certificate"),
        ("MUTUAL", {"tls": IDENTITY | {"key_password": WRONG}}, 2, "key_password"),
        ("TLS", {"tls": {"ca": "absent.pem"}}, 2, "absent.pem"),
    ],
)
def test_a_wrong_setting_gets_one_message_and_no_secret(connected, listener, source, status, words):
    log = connected(listener, **source).drain(status=status)
    assert log.count(words) == 1
    assert len(log.splitlines()) <= 2
    assert not any(secret in log for secret in (PASSWORD, KEY_PASSWORD, WRONG))


def test_the_documented_permissions_are_enough_and_each_missing_one_is_named(connected):
    lab = connected("LOGIN", sasl=login(username="app"))
    lab.feed()

    def grant(kind, name, *operations, pattern=LITERAL):
        for operation in operations:
            request = CreateAclsRequest(kind, name, pattern, "User:app", "*", operation, 3)
            assert lab.kafka.admin(lambda admin, r=request: admin._send_request(r)).creation_responses[0][0] == 0

    assert f"permission on the topic {lab.input}" in lab.drain(status=1)
    grant(TOPIC, lab.input, READ)
    assert f"permission on the consumer group {lab.name}" in lab.drain(status=1)
    grant(GROUP, lab.name, READ)
    grant(TOPIC, lab.state, READ, WRITE, DESCRIBE_CONFIGS)
    assert f"create the topic {lab.state}" in lab.drain(status=1)
    lab.kafka.create(lab.state, settings={"cleanup.policy": "compact"})
    for topic in (lab.output, f"{lab.output}.rejected"):
        lab.kafka.create(topic)
        grant(TOPIC, topic, READ)
    assert f"permission on the transactional id {lab.name}.task-0" in lab.drain(status=1)
    grant(TRANSACTIONAL_ID, f"{lab.name}.task-", WRITE, pattern=PREFIXED)
    assert f"permission on the topic {lab.output}" in lab.drain(status=1)
    grant(TOPIC, lab.output, WRITE, pattern=PREFIXED)
    lab.assert_exactly_once()
    lab.kafka.configure(lab.state, {"cleanup.policy": "compact", "delete.retention.ms": "600000"})
    assert "keeps tombstones for only ten minutes" in lab.drain()
    lab.command("reset", "pipeline.yaml", "--yes").ends()


def oauth(url, secret=PASSWORD):
    client = {"client_id": "admin", "client_secret": secret, "scope": "read write", "extensions": {"pool": "a-1"}}
    return {"tls": TRUST, "sasl": {"mechanism": "OAUTHBEARER", "token_url": url, **client}}


def test_tokens_are_renewed_before_the_broker_ends_their_sessions(connected):
    with TokenServer("admin", PASSWORD, seconds=4) as tokens:
        lab = connected("OAUTH", **oauth(tokens.url))
        replica = lab.start()
        eventually(lambda: lab.feed(50) or lab.catch_up() or len(tokens.issued) > 3)
        log = replica.stop()
        lab.assert_exactly_once()
    assert '"warning"' not in "".join(line for line in log.splitlines() if "rejected" not in line)
    assert not any(secret in log for secret in (PASSWORD, *tokens.issued))
    assert tokens.forms[0] == {"grant_type": ["client_credentials"], "scope": ["read write"]}


@pytest.mark.parametrize(
    ("secret", "seconds", "absent", "words"),
    [
        (WRONG, 60, False, "check sasl.client_id and client_secret"),
        (PASSWORD, -60, False, "refused the login"),
        (PASSWORD, 60, True, "is not answering"),
    ],
)
def test_a_failure_of_oauth_gets_one_message_and_no_secret(connected, secret, seconds, absent, words):
    with TokenServer("admin", PASSWORD, seconds) as tokens:
        url = f"http://127.0.0.1:{free_ports(1)[0]}" if absent else tokens.url
        log = connected("OAUTH", **oauth(url, secret)).drain(status=1)
    assert log.count(words) == 1
    assert not any(secret in log for secret in (PASSWORD, WRONG, *tokens.issued))
