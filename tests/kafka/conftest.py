import pytest

from tests.kafka.brokers import broker  # noqa: F401
from tests.kafka.lab import Lab


@pytest.fixture
def labs(folder):
    """Makes labs, whose replicas end with the test."""
    made = []

    def make(*servers):
        made.append(Lab(folder, *servers))
        return made[-1]

    yield make
    for lab in made:
        lab.close()


@pytest.fixture
def lab(labs, broker):  # noqa: F811
    return labs(broker.servers)
