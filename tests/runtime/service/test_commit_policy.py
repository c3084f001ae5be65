import pytest

from streamkit.engine.output import Output
from streamkit.runtime.commit_policy import CommitPolicy
from tests.runtime.toys import toy_pipeline

MIB = 2**20


def mebibytes(count):
    return [{"result": "x" * 1024}] * 1024 * count


def first_due(policy):
    return next(tenths / 10 for tenths in range(1000) if policy.due(tenths / 10))


def test_commits_slow_down_only_while_state_is_large_beside_the_input(tmp_path):
    policy = CommitPolicy(toy_pipeline(tmp_path))
    assert policy.due(0)
    policy.begin(0, stored=1000, packing=0.001, tasks=1)
    assert first_due(policy) == 1
    policy.begin(0, stored=40 * MIB, packing=0.001, tasks=1)
    assert first_due(policy) == 10
    policy.add_input(40 * MIB)
    assert first_due(policy) == 1
    policy.begin(0, stored=1000, packing=0.5, tasks=1)
    assert first_due(policy) == 5
    policy.begin(0, stored=1000, packing=0.25, tasks=12)
    assert first_due(policy) == 10
    policy.begin(0, stored=1000 * MIB, packing=60, tasks=1)
    assert first_due(policy) == 20


def test_a_trickle_that_is_costly_to_step_is_read_less_often_but_in_time_for_commits_and_silences(tmp_path):
    policy = CommitPolicy(toy_pipeline(tmp_path))
    free, costly, endless = (policy.pause(seconds, tasks=1) for seconds in (0, 0.05, 5))
    policy.begin(0, stored=0, packing=0, tasks=1)
    assert 0 < free < costly < endless < first_due(policy)
    assert 0.05 / costly == pytest.approx(0.1), "stepping takes a tenth of the time"
    assert CommitPolicy(toy_pipeline(tmp_path, idle="2s")).pause(5, tasks=1) == 0.5


@pytest.mark.parametrize(("tasks", "stored", "room"), [(1, 1000, 16), (8, 1000, 2), (8, MIB, 4), (8, 1000 * MIB, 8)])
def test_tasks_share_the_room_for_output_which_grows_with_their_state(tmp_path, tasks, stored, room):
    policy = CommitPolicy(toy_pipeline(tmp_path))
    policy.begin(0, stored=stored, packing=0, tasks=tasks)
    for _ in range(room):
        assert not policy.full
        policy.add_output(Output(results=mebibytes(1)))
    assert policy.full


def test_reads_grow_by_degrees_while_windows_only_open(tmp_path):
    policy, sizes = CommitPolicy(toy_pipeline(tmp_path, time="ts", window={"size": "1h", "step": "1m"})), []
    for _ in range(8):
        sizes.append(policy.read_bytes // MIB)
        policy.add_input(policy.read_bytes)
    assert sizes == [1, 2, 6, 16, 16, 16, 16, 16]


@pytest.mark.parametrize("sort", ["results", "rejected"])
def test_reads_are_small_while_they_give_much_output(tmp_path, sort):
    policy = CommitPolicy(toy_pipeline(tmp_path))
    policy.add_input(MIB)
    policy.add_output(Output(**{sort: mebibytes(64)}))
    assert policy.read_bytes == pytest.approx(MIB / 4, rel=0.05)
    for _ in range(50):
        policy.add_input(policy.read_bytes)
    assert policy.read_bytes == 16 * MIB
