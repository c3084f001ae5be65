import pytest

from streamkit.connectors.kafka import outages, schema_registry
from tests.connectors.kafka.registry_server import RegistryServer


@pytest.fixture
def registry(monkeypatch):
    monkeypatch.setattr(schema_registry, "REPLICATION_SECONDS", 0)
    monkeypatch.setattr(outages, "FIRST_PAUSE_SECONDS", 0.001)
    monkeypatch.setattr(outages, "GRACE_SECONDS", 0)
    with RegistryServer() as server:
        yield server
