from streamkit.engine.output import Output
from streamkit.runtime.service.pace import Pace
from tests.runtime.toys import toy_pipeline

MIB = 2**20


def first_due(pace):
    return next(tenths / 10 for tenths in range(1000) if pace.due(tenths / 10))


def test_commits_slow_down_only_while_state_is_large_beside_the_input(tmp_path):
    pace = Pace(toy_pipeline(tmp_path))
    assert pace.due(0)
    pace.begin(0, stored=1000, packing=0.001, tasks=1)
    assert first_due(pace) == 1
    pace.begin(0, stored=40 * MIB, packing=0.001, tasks=1)
    assert first_due(pace) == 10
    pace.add(Output(), 40 * MIB)
    assert first_due(pace) == 1
    pace.begin(0, stored=1000, packing=0.5, tasks=1)
    assert first_due(pace) == 5
    pace.begin(0, stored=1000, packing=0.25, tasks=12)
    assert first_due(pace) == 10
    pace.begin(0, stored=1000 * MIB, packing=60, tasks=1)
    assert first_due(pace) == 20


def test_much_output_is_committed_early(tmp_path):
    pace = Pace(toy_pipeline(tmp_path))
    for _ in range(16):
        assert not pace.full
        pace.add(Output(lines=[{"result": "x" * 1024}] * 1024), 0)
    assert pace.full


def test_a_trickle_that_is_costly_to_step_is_read_less_often(tmp_path):
    pace = Pace(toy_pipeline(tmp_path))
    assert [pace.pause(seconds, tasks=1) for seconds in (0, 0.05, 5)] == [0.2, 0.5, 0.8]
    assert Pace(toy_pipeline(tmp_path, idle="2s")).pause(5, tasks=1) == 0.5


def test_reads_are_small_while_each_record_closes_many_windows(tmp_path):
    assert Pace(toy_pipeline(tmp_path)).read_bytes == 16 * MIB
    pace = Pace(toy_pipeline(tmp_path, time="ts", window={"size": "1h", "step": "1m"}))
    assert pace.read_bytes == MIB // 16
    pace.add(Output(lines=[{}] * 100_000), MIB)
    assert pace.read_bytes == MIB // 2
    pace.add(Output(lines=[{}] * 10), MIB)
    assert pace.read_bytes == 16 * MIB
