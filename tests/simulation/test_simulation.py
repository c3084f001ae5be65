"""Seeded pipelines run through faults, from each source into each sink. Their output is held against the records."""

from collections import Counter

import pytest

from tests.postgres.conftest import server  # noqa: F401
from tests.simulation.ends import Csv, Files, JsonLines, Kafka, Parquet, Postgres, Repartitioned, Topic
from tests.simulation.world import World

FAULTS = {
    (Files, JsonLines): 500,
    (Files, Csv): 500,
    (Files, Parquet): 500,
    (Files, Postgres): 500,
    (Topic, JsonLines): 500,
    (Topic, Postgres): 700,
    (Topic, Kafka): 2500,
    (Repartitioned, Kafka): 3000,
    (Repartitioned, Postgres): 1300,
}
"""The least number of faults that `make faults` fires in each pairing. They add up to 10,000."""


def cases():
    for number, ((source, sink), faults) in enumerate(FAULTS.items()):
        name, marks = f"{source.__name__}-{sink.__name__}", [pytest.mark.xdist_group("postgres")] * (sink is Postgres)
        yield pytest.param(source, sink, range(number, 10), 10, id=f"{name}-quick", marks=marks)
        yield pytest.param(source, sink, range(10, 200), faults, id=name, marks=pytest.mark.faults)


@pytest.mark.parametrize(("source", "sink", "seeds", "faults"), list(cases()))
def test_no_record_is_lost_or_counted_twice(source, sink, seeds, faults, tmp_path, request):
    url, fired = request.getfixturevalue("server").url if sink is Postgres else None, Counter()
    for seed in seeds:
        print("seed", seed)
        rough = World(seed, tmp_path / f"{seed}", source, sink, postgres_url=url)
        fired += rough.run()
        if rough.backlog:
            calm = World(seed, tmp_path / f"{seed}-calm", source, sink, postgres_url=url, calm=True)
            assert not calm.run() and rough.output() == calm.output()
        if fired.total() >= faults:
            break
    request.node.user_properties.append(("faults", dict(fired)))
    assert fired.total() >= faults
