"""Each fault ends with the output of an undisturbed run. `make test` runs a quick set, and `make faults` all."""

import json
import resource
import threading
import time
import uuid
from collections import Counter
from datetime import datetime
from itertools import product
from typing import NamedTuple

import pytest

from deploy.kafka.broker import NEWEST, OLDEST, Cluster, free_ports
from tests.folder import eventually
from tests.kafka.brokers import HASTY, shared_broker
from tests.kafka.lab import START, SUMMARIES
from tests.kafka.probes import ready
from tests.kafka.proxy import Api, Proxy

KILLS = 50
"""For each release and each kind of key."""


class Run(NamedTuple):
    version: str
    thorough: bool


QUICK = [pytest.param(Run(NEWEST, False), id="quick", marks=pytest.mark.xdist_group(NEWEST))]
THOROUGH = [
    pytest.param(Run(version, True), id=version, marks=[pytest.mark.faults, pytest.mark.xdist_group(version)])
    for version in (NEWEST, OLDEST)
]
always = pytest.mark.parametrize("run", QUICK + THOROUGH)
only_thorough = pytest.mark.parametrize("run", THOROUGH)


@pytest.fixture
def cluster(run, pytestconfig, tmp_path_factory):
    return shared_broker(pytestconfig, tmp_path_factory, run.version)


@pytest.fixture
def proxy(cluster):
    proxy = Proxy(cluster.proxy_port, cluster.ports["PROXIED"][0])
    yield proxy
    proxy.close()


@pytest.fixture
def lab(labs, cluster, proxy):
    return labs(cluster.servers, proxy.servers)


@always
def test_a_kill_at_every_step_of_a_commit(run, lab, proxy):
    steps = [(Api.PRODUCE, 0, True), (Api.END_TRANSACTION, 0, False), (Api.END_TRANSACTION, 0, True)]
    if run.thorough:
        requests = [(api, 0) for api in Api] + [(Api.PRODUCE, 1)]
        steps = [(api, skip, delivered) for api, skip in requests for delivered in (False, True)]
    lab.prepare(partitions=1)
    replica = lab.start()
    lab.feed()
    lab.catch_up()
    replica.stop()
    for api, skip, delivered in steps:
        lab.feed()
        started = []

        def kill(deliver, delivered=delivered, started=started):
            if delivered:
                deliver()
            eventually(lambda: started)[0].kill()

        trap = proxy.trap(api, kill, skip)
        started.append(lab.start())
        while not trap.done.wait(2):  # A commit may go in a single produce request.
            assert started[0].running or trap.sprung.is_set(), started[0].log
            lab.feed()
    lab.assert_exactly_once()


@always
@pytest.mark.timeout(1200)
@pytest.mark.parametrize(("key", "repartition"), [("kafka.key", None), ("k", None), ("k", 3)])
def test_random_kills(run, lab, rng, key, repartition):
    lab.prepare(key=key, emit_every="100ms", source={"session_timeout": "1s", "repartition": repartition})
    replicas = [lab.start(), lab.start()]
    for _ in range(KILLS if run.thorough else 3):
        lab.feed(200)
        lab.catch_up()  # so that no kill is spent on a replica that has not begun to work
        lab.feed(200)
        time.sleep(rng.uniform(0, 0.4))
        victim = replicas.pop(0)  # the older one, which holds the task if there is only one
        assert victim.running, victim.log
        victim.kill()
        replicas.append(lab.start())
    for replica in replicas:
        replica.stop()
    lab.assert_exactly_once()


@only_thorough
@pytest.mark.parametrize(("key", "repartition"), [("kafka.key", None), ("k", 3)])
def test_random_kills_with_ten_thousand_series_and_late_records(lab, rng, key, repartition):
    source = {"session_timeout": "1s", "repartition": repartition}
    lab.prepare(key=key, source=source, summaries={"shape": SUMMARIES["shape"]})
    replicas, counts, maxima = [lab.start(), lab.start()], Counter(), Counter()

    def feed(turn):
        records = lab.readings(10_000)
        for number, (record, late) in enumerate(zip(records, rng.random(10_000) < 0.05, strict=True)):
            record |= {"k": f"k{number}", "ts": START + 600 * turn - 7200 * int(late), "v": turn}
            counts[record["k"], record["ts"] // 3600] += 1
            maxima[record["k"], record["ts"] // 3600] = turn
        lab.send(records)

    for turn in range(0, 16, 2):
        feed(turn)
        lab.catch_up()
        feed(turn + 1)
        time.sleep(rng.uniform(0, 0.4))
        replicas.pop(0).kill()
        replicas.append(lab.start())
    for replica in replicas:
        replica.stop()
    lab.drain()
    lines, found, highest = lab.kafka.lines(lab.output), Counter(), Counter()
    for line in lines:
        window = line["key"], int(datetime.fromisoformat(line["window"]["start"]).timestamp()) // 3600
        found[window] += line["count"]
        highest[window] = max(highest[window], *(bucket["max"] for bucket in line["result"]["buckets"]))
    assert (found, highest, len({line["id"] for line in lines})) == (counts, maxima, len(lines))


def without_fencing():
    from streamkit.connectors.kafka import store

    store.transactional_id = lambda *_: uuid.uuid4().hex


def wake_a_zombie(lab, proxy, prepare=None):
    """Freezes a replica as it begins a commit, and wakes it when another has committed the same records."""
    lab.prepare(partitions=1)
    zombie = lab.start(prepare=prepare)
    lab.feed()
    lab.catch_up()
    woken = threading.Event()

    def freeze(deliver):
        zombie.freeze()
        woken.wait(120)
        return deliver()

    frozen = proxy.trap(Api.ADD_PARTITIONS, freeze)
    lab.feed()
    assert frozen.sprung.wait(120)
    heir = lab.start(prepare=prepare)
    lab.catch_up()

    def after_the_commit(deliver):  # the group must not be what stops the zombie
        eventually(lambda: "goes back" in zombie.log or committed.done.is_set())
        return deliver()

    committed = proxy.trap(Api.END_TRANSACTION, lambda deliver: deliver())
    rejoined = proxy.trap(Api.JOIN_GROUP, after_the_commit)
    zombie.wake()
    woken.set()
    rejoined.wait()
    lab.shared_as(0, 1)
    heir.stop()
    lab.feed()
    lab.catch_up()  # the zombie is a replica like any other again
    return zombie.stop()


@always
def test_a_replica_frozen_past_the_groups_timeout_is_fenced(lab, proxy):
    assert "another replica has taken the task" in wake_a_zombie(lab, proxy)
    lab.assert_exactly_once()


@always
def test_without_fencing_the_zombie_is_caught_writing_twice(lab, proxy):
    wake_a_zombie(lab, proxy, prepare=without_fencing)
    lab.drain()
    (_, rejects), (_, expected) = lab.written(), lab.undisturbed()
    ids = [line["id"] for line in lab.kafka.lines(lab.output)]
    assert len(ids) > len(set(ids)) or len(rejects) > len(expected)
    with pytest.raises(AssertionError):
        lab.assert_exactly_once()


@always
def test_replicas_going_from_one_to_three_to_one_under_load(lab):
    scale_out_and_in(lab.prepare(partitions=6))


@only_thorough
def test_rebalances_of_both_stages_under_load(lab):
    scale_out_and_in(lab.prepare(partitions=6, key="k", source={"repartition": 6}))


def scale_out_and_in(lab):
    done = threading.Event()

    def load():
        while not done.wait(0.1):
            lab.feed(200)

    (feeder := threading.Thread(target=load)).start()
    try:
        first = lab.start()
        lab.shared_as(6)
        eventually(lambda: lab.kafka.lines(lab.output))
        second, third = lab.start(), lab.start()
        lab.shared_as(2, 2, 2)
        lab.catch_up()
        first.stop()
        second.stop()
        lab.shared_as(6)
    finally:
        done.set()
        feeder.join()
    lab.catch_up()
    third.stop()
    lab.assert_exactly_once()


@always
def test_a_commit_whose_reply_is_lost(lab, proxy):
    replica = lab.prepare(partitions=1).start()
    lab.feed()
    lab.catch_up()
    lost = proxy.trap(Api.END_TRANSACTION, lambda deliver: deliver() and None)
    lab.feed()
    lost.wait()
    lab.feed()
    lab.catch_up()
    assert "the reply was lost" in replica.stop()
    lab.assert_exactly_once()


@always
def test_a_sink_on_other_servers_loses_nothing_and_repeats_lines_whole(lab, proxy):
    replica = lab.prepare(partitions=1, sink={"kafka": {"servers": lab.kafka.servers, "topic": lab.output}}).start()
    lab.feed()
    lab.catch_up()
    before, traps = len(lab.kafka.lines(lab.output)), []

    def kill_once_lines_are_out(deliver):
        if len(lab.kafka.lines(lab.output)) > before:
            return replica.kill()
        traps.append(proxy.trap(Api.END_TRANSACTION, kill_once_lines_are_out))  # This commit closed no window.
        return deliver()

    traps.append(proxy.trap(Api.END_TRANSACTION, kill_once_lines_are_out))
    lab.feed()
    for trap in traps:
        trap.wait()
    assert "at least once" in lab.drain()
    lines = lab.kafka.lines(lab.output)
    by_id = {line["id"]: line for line in lines}
    assert len(by_id) < len(lines) and all(line == by_id[line["id"]] for line in lines)
    for written, expected in zip(lab.written(), lab.undisturbed(), strict=True):
        assert {json.dumps(line) for line in written} == {json.dumps(line) for line in expected}


@always
def test_a_commit_that_is_delayed_does_not_commit_half_of_the_next(lab, proxy):
    replica = lab.prepare(partitions=1).start()
    lab.feed()
    lab.catch_up()
    replies = []

    def delay(deliver_commit):
        def amid_the_next(deliver):
            deliver()
            replica.kill()
            replies.append(deliver_commit())

        halfway = proxy.trap(Api.PRODUCE, amid_the_next)
        proxy.hang_up()
        halfway.wait()

    delayed = proxy.trap(Api.END_TRANSACTION, delay)
    while not delayed.done.wait(0.5):
        lab.feed()
    assert replies[0][-2:] != b"\0\0", "the broker took the stale commit"
    lab.assert_exactly_once()


@always
def test_a_broker_restart(run, lab, cluster):
    (port,) = free_ports(1)
    replica = lab.prepare(http={"listen": f"127.0.0.1:{port}"}).start()
    (node,) = cluster.nodes
    for _ in range(2 if run.thorough else 1):
        eventually(lambda: ready(port))
        lab.feed(3000)
        node.kill()
        try:
            eventually(lambda: ready(port) is False and "cannot reach Kafka" in replica.log)
        finally:
            node.start()
            node.wait_until_ready()
        lab.feed()
        lab.catch_up()
    eventually(lambda: ready(port))
    assert "in reach again" in replica.stop()
    lab.assert_exactly_once()


@only_thorough
def test_leaders_and_coordinators_change(run, labs, tmp_path):
    settings = HASTY | {"broker.session.timeout.ms": 6000, "broker.heartbeat.interval.ms": 500}
    with Cluster(tmp_path / "cluster", version=run.version, nodes=3, settings=settings) as cluster:
        lab = labs(cluster.servers).prepare(partitions=3)
        replicas = [lab.start(), lab.start()]
        lab.feed()
        lab.catch_up()
        for number, node in enumerate(cluster.nodes):  # all in turn, so every leader and coordinator is hit
            lab.feed(3000)
            node.kill()
            lab.kafka.wait_for_replicas(2)
            eventually(lambda number=number: number not in lab.kafka.leaders(lab.input).values())
            lab.feed()
            lab.catch_up()
            node.start()
            node.wait_until_ready()
            lab.kafka.wait_for_replicas(3)
        for replica in replicas:
            replica.stop()
        lab.assert_exactly_once()


@always
def test_a_message_too_large_commits_nothing_until_the_limit_is_raised(lab):
    lab.kafka.create(lab.output, settings={"max.message.bytes": "5000"})
    lab.prepare(partitions=1).feed()
    lab.send([record | {"k": "long" * 2000} for record in lab.readings(1)])
    assert "max.message.bytes" in lab.drain(status=1)
    lab.kafka.configure(lab.output, {"max.message.bytes": "50000"})
    lab.assert_exactly_once()


def with_a_small_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))


@always
def test_a_full_disk(lab):
    lab.prepare(sink={"file": "out.jsonl"}).feed()
    replica = lab.start()
    lab.catch_up()
    replica.stop()
    lab.feed(8000)
    assert "too large" in lab.start(prepare=with_a_small_disk).ends(1)
    lab.assert_exactly_once()


@always
def test_compaction_of_the_state_in_mid_run(run, lab):
    eager = {"segment.ms": "100", "min.cleanable.dirty.ratio": "0", "delete.retention.ms": "1000"}
    lab.kafka.create(lab.state, settings={"cleanup.policy": "compact", **eager})
    lab.prepare(partitions=1)
    for turn in range(6 if run.thorough else 2):
        replica = lab.start()
        for _ in range(3):
            lab.feed()
            lab.catch_up()
        replica.kill() if turn % 2 else replica.stop()

    def compacted():
        checkpoints = [m for m in lab.kafka.messages(lab.state, "read_uncommitted") if b"checkpoint" in m.key]
        return len(checkpoints) <= 3

    eventually(compacted)
    lab.feed()
    lab.assert_exactly_once()


def in_two_stages(lab):
    """A pipeline whose keys lie in all partitions, with its first records committed by a running replica."""
    replica = lab.prepare(partitions=3, key="k", source={"repartition": 2}).start()
    scatter(lab)
    lab.catch_up()
    return replica


def scatter(lab):
    lab.kafka.send(lab.input, [(str(r["ts"]).encode(), json.dumps(r).encode()) for r in lab.readings(800)])


STAGES = pytest.mark.parametrize("stage", [b".task-2", b".task-0"], ids=["forwarder", "task"])


@only_thorough
@STAGES
def test_a_kill_at_every_step_of_a_commit_of_either_stage(lab, proxy, stage):
    in_two_stages(lab).stop()
    for api, delivered in product([Api.ADD_PARTITIONS, Api.PRODUCE, Api.END_TRANSACTION], [False, True]):
        started = []

        def kill(deliver, delivered=delivered, started=started):
            if delivered:
                deliver()
            eventually(lambda: started)[0].kill()

        scatter(lab)
        trap = proxy.trap(api, kill, holding=stage)
        started.append(lab.start())
        trap.wait()
    assert_every_record_once(lab)


@always
@STAGES
def test_a_replica_frozen_in_either_stage_is_fenced(lab, proxy, stage):
    zombie, woken = in_two_stages(lab), threading.Event()

    def freeze(deliver):
        zombie.freeze()
        woken.wait(120)
        return deliver()

    frozen = proxy.trap(Api.END_TRANSACTION, freeze, holding=stage)
    scatter(lab)
    assert frozen.sprung.wait(120)
    heir = lab.start()
    scatter(lab)
    lab.catch_up()
    zombie.wake()
    woken.set()
    lab.shared_as(1, 1)
    heir.stop()
    scatter(lab)
    lab.catch_up()
    zombie.stop()
    assert_every_record_once(lab)


def assert_every_record_once(lab):
    """A key that lies in several partitions may be read in another order than by an undisturbed run."""
    lab.drain()
    ids = [line["id"] for line in lab.kafka.lines(lab.output) if line["final"]]
    assert (lab.counted(), len(ids), lab.written()[1]) == (lab.sent, len(set(ids)), [])


@only_thorough
def test_a_broker_that_was_away_for_longer_than_tombstones_last(run, labs, tmp_path):
    settings = HASTY | {"broker.session.timeout.ms": 6000, "broker.heartbeat.interval.ms": 500}
    eager = {"segment.ms": "100", "min.cleanable.dirty.ratio": "0", "delete.retention.ms": "100"}
    with Cluster(tmp_path / "cluster", version=run.version, nodes=3, settings=settings) as cluster:
        lab, away = labs(cluster.servers).prepare(partitions=1), cluster.nodes[0]

        def stored():
            return {message.key: message.value for message in lab.kafka.messages(lab.state, "read_uncommitted")}

        def commit_more(summaries):
            lab.change(summaries=summaries)
            replica = lab.start()
            lab.feed(20)
            lab.catch_up()
            return replica.stop()

        lab.kafka.create(lab.state, settings={"cleanup.policy": "compact", **eager}, replicas=[0, 1, 2])
        commit_more(SUMMARIES | {"other": SUMMARIES["modes"] | {"k": 2}})
        before = {key for key, value in stored().items() if value is not None}
        away.kill()
        lab.kafka.wait_for_replicas(2)
        lab.drain()

        def tombstones_are_gone():
            lab.kafka.send(lab.state, [(b"origin", b"{}")])
            return None not in stored().values()

        eventually(tombstones_are_gone)
        deleted = before - stored().keys()
        away.start()
        away.wait_until_ready()
        lab.kafka.wait_for_replicas(3)
        cluster.nodes[lab.kafka.leaders(lab.state)[0]].kill()
        eventually(lambda: lab.kafka.leaders(lab.state)[0] == 0)
        lab.kafka.wait_for_replicas(2)
        assert deleted & stored().keys(), "no deleted entry came back"
        commit_more(SUMMARIES)
        lab.drain()
        assert lab.counted() == 40

        lone = labs(cluster.servers).prepare(partitions=0, source={"topic": lab.input})
        lone.kafka.create(lone.state, settings={"cleanup.policy": "compact"}, replicas=[0])
        assert "has one copy on a cluster of 2 brokers" in lone.drain()


@only_thorough
def test_a_lone_broker_that_wants_three_copies_of_its_transaction_log_is_named(run, labs, tmp_path):
    defaults = {"transaction.state.log.replication.factor": 3, "transaction.state.log.min.isr": 2}
    with Cluster(tmp_path / "cluster", version=run.version, settings=HASTY | defaults) as cluster:
        lab = labs(cluster.servers).prepare(partitions=1)
        service = lab.start()
        eventually(lambda: "cannot use Kafka" in service.log)
        for log in (service.stop(), lab.drain(status=1)):
            assert "transaction.state.log.min.isr=2 and transaction.state.log.replication.factor=3" in log
