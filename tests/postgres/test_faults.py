"""Each fault ends with the output of an undisturbed run. `make test` runs a quick set, and `make faults` all."""

import copy
import json
import threading
import time

import psycopg
import pytest

from deploy.kafka.broker import NEWEST, free_ports
from streamkit.config.load import load
from streamkit.results.reader import ResultReader
from tests.folder import eventually
from tests.kafka.brokers import broker  # noqa: F401
from tests.kafka.lab import Lab
from tests.kafka.probes import ready
from tests.kafka.test_faults import KILLS
from tests.postgres.proxy import Proxy

STEPS = ("SET commits", "WHERE id = ANY", "_rejected", "name = ANY", '_state" FROM STDIN', "COMMIT")
"""Words from each statement of a commit."""


def cases(*sources):
    return pytest.mark.parametrize(
        ("source", "thorough"),
        [
            pytest.param(
                source,
                thorough,
                id=f"{source}-{'thorough' if thorough else 'quick'}",
                marks=[pytest.mark.xdist_group("postgres" if source == "files" else NEWEST)]
                + [pytest.mark.faults] * thorough,
            )
            for source in sources
            for thorough in (False, True)
        ],
    )


class TopicLab(Lab):
    """A topic into a table. The pipeline goes through the proxy, and the test itself does not."""

    def into(self, proxy, sql, **sections):
        self.sql, self.table = sql, self.name.replace("-", "_")
        return self.prepare(sink={"postgres": {"url": proxy.url, "table": self.table}}, **sections)

    def written(self):
        return self._read("pipeline.yaml"), self.sql(f"SELECT count(*) FROM {self.table}_rejected")[0][0]

    def undisturbed(self):
        calm = copy.deepcopy(self._sections) | {"name": f"{self.name}-calm", "sink": {"file": "calm.jsonl"}}
        calm["source"].get("kafka", {}).pop("repartition", None)
        self.folder.pipeline("calm.yaml", **calm)
        self.command("run", "calm.yaml", "--drain").ends()
        return self._read("calm.yaml"), len(self.folder.lines("calm.rejected.jsonl"))

    def assert_exactly_once(self):
        self.drain()
        results, rejected = self.written()
        assert (results, rejected) == self.undisturbed()
        assert sum(line["count"] for line in results if line["summary"] == "shape") + rejected == self.sent
        assert all(line["final"] for line in results)

    def _read(self, file):
        with ResultReader([load(self.folder.path / file)]) as reader:
            lines = [record.as_dict() | {"id": None, "pipeline": None} for record in reader.records()]
        return sorted(lines, key=lambda line: (line["key"], line["summary"], line["window"]["start"], line["part"]))


class FileLab(TopicLab):
    """A followed file into a table. Each feed ends in a bad record, which shows how far the commits have come."""

    feeds = 0

    def prepare(self, **sections):
        super().prepare(0, **sections | {"key": "k"})
        self._sections["source"] = {"file": self.folder.write("in.jsonl", "")}
        self.folder.pipeline(**self._sections)
        return self

    def feed(self, count=800):
        with (self.folder.path / "in.jsonl").open("a") as file:
            file.write("".join(f"{json.dumps(record)}\n" for record in self.readings(count)) + "{oops\n")
        self.sent, self.feeds = self.sent + 1, self.feeds + 1

    def start(self, *options):
        return super().start(*options or ["--follow"])

    def catch_up(self):
        def committed():
            try:
                return self.sql(f"SELECT count(*) FROM {self.table}_rejected") == [(self.feeds,)]
            except psycopg.errors.UndefinedTable:
                return False

        eventually(committed)


@pytest.fixture
def proxy(server):
    proxy = Proxy(server)
    yield proxy
    proxy.close()


@pytest.fixture
def lab(source, folder, request):
    lab = FileLab(folder, None) if source == "files" else TopicLab(folder, request.getfixturevalue("broker").servers)
    yield lab
    lab.close()


@cases("files")
def test_a_kill_at_every_step_of_a_commit(lab, proxy, sql, thorough):
    lab.into(proxy, sql)
    for step in STEPS if thorough else STEPS[-1:]:
        for delivered in (False, True):
            replica = lab.start()
            lab.feed()
            lab.catch_up()

            def kill(deliver, delivered=delivered, replica=replica):
                if delivered:
                    deliver()
                replica.kill()
                return True

            done = proxy.trap(step, kill)
            lab.feed()
            assert done.wait(120)
    lab.assert_exactly_once()


@cases("files", "topic", "repartitioned")
@pytest.mark.timeout(1200)
def test_random_kills(lab, proxy, sql, rng, source, thorough):
    sections = {"key": "k", "source": {"repartition": 3}} if source == "repartitioned" else {}
    lab.into(proxy, sql, emit_every="100ms", **sections)
    replicas = [lab.start() for _ in range(1 if source == "files" else 2)]
    for _ in range(KILLS if thorough else 2):
        lab.feed(200)
        lab.catch_up()  # No kill is then spent on a replica that has not begun to work.
        lab.feed(200)
        time.sleep(rng.uniform(0, 1))
        victim = replicas.pop(0)
        assert victim.running, victim.log
        victim.kill()
        replicas.append(lab.start())
    for replica in replicas:
        replica.stop()
    lab.assert_exactly_once()


@cases("files", "topic")
def test_a_replica_that_is_frozen_within_a_commit_is_fenced(lab, proxy, sql, source, thorough):
    lab.into(proxy, sql, **{} if source == "files" else {"partitions": 1})
    for step in STEPS if thorough else STEPS[-1:]:
        zombie, frozen, woken = lab.start(), threading.Event(), threading.Event()
        lab.feed()
        lab.catch_up()

        def freeze(deliver, zombie=zombie, frozen=frozen, woken=woken):
            zombie.freeze()
            frozen.set()
            woken.wait(120)

        done = proxy.trap(step, freeze)
        lab.feed()
        assert frozen.wait(120)
        heir = lab.start()
        lab.catch_up()
        zombie.wake()
        woken.set()
        assert done.wait(120)
        if source == "files":
            assert "has taken over its state" in zombie.ends(1)
        lab.feed()
        lab.catch_up()
        for replica in [heir] if source == "files" else [heir, zombie]:
            replica.stop()
    lab.assert_exactly_once()


@cases("files")
def test_a_connection_that_is_lost_within_a_commit(lab, proxy, sql, thorough):
    replica = lab.into(proxy, sql).start()
    for step in STEPS if thorough else STEPS[-1:]:
        for cut in (lambda deliver: True, lambda deliver: deliver() or True):
            lab.feed()
            lab.catch_up()
            done = proxy.trap(step, cut)
            lab.feed()
            assert done.wait(120)
    lab.feed()
    lab.catch_up()
    assert "answers again" in (log := replica.stop()) and "goes back" not in log
    lab.assert_exactly_once()


@cases("files")
def test_a_server_that_is_down_is_awaited_and_shows_in_readiness(lab, proxy, server, sql, thorough):
    (port,) = free_ports(1)
    lab.into(proxy, sql, http={"listen": f"127.0.0.1:{port}"})
    modes = ("fast", "immediate") * (5 if thorough else 1)
    server.stop()
    try:
        replica = lab.start()
        eventually(lambda: "cannot reach" in replica.log)
        for mode in modes:
            assert ready(port) is False
            lab.feed()
            server.start()
            lab.catch_up()
            eventually(lambda: ready(port))
            if mode == "immediate":
                lab.feed()
            server.stop(mode)
            eventually(lambda: ready(port) is False)
    finally:
        if not server.running:
            server.start()
    lab.catch_up()
    log = replica.stop()
    assert log.count("trying again") <= 2 * len(modes) + 1 and server.password not in log
    lab.assert_exactly_once()


@pytest.mark.parametrize("source", ["files"])
@pytest.mark.xdist_group("postgres")
def test_reset_forgets_the_state_of_a_stopped_pipeline_only(lab, proxy, sql, server):
    lab.into(proxy, sql).command("reset", "pipeline.yaml", "--yes").ends()
    replica = lab.start()
    lab.feed()
    lab.catch_up()
    assert "is running" in lab.command("reset", "pipeline.yaml", "--yes").ends(1)
    replica.stop()
    lab.drain()
    before, _ = lab.written()
    assert not any(server.password.encode() in content for (content,) in sql(f"SELECT content FROM {lab.table}_state"))
    assert f"kept in the table {lab.table}_state" in lab.command("reset", "pipeline.yaml", "--yes").ends()
    assert sql(f"SELECT count(*) FROM {lab.table}_state") == [(0,)]
    lab.drain()
    assert lab.written() == (before, 2)  # The results have the same ids, and replace themselves.
