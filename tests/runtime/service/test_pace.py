from streamkit.engine.output import Output
from streamkit.runtime.service.pace import Pace
from tests.runtime.toys import toy_pipeline

MIB = 2**20


def first_due(pace):
    return next(tenths / 10 for tenths in range(1000) if pace.due(tenths / 10))


def test_commits_slow_down_only_while_state_is_large_beside_the_input(tmp_path):
    pace = Pace(toy_pipeline(tmp_path))
    assert pace.due(0)
    pace.begin(0, stored=1000, packing=0.001)
    assert first_due(pace) == 1
    pace.begin(0, stored=40 * MIB, packing=0.001)
    assert first_due(pace) == 10
    pace.add(Output(), 40 * MIB)
    assert first_due(pace) == 1
    pace.begin(0, stored=1000, packing=0.5)
    assert first_due(pace) == 5
    pace.begin(0, stored=1000 * MIB, packing=60)
    assert first_due(pace) == 20


def test_much_output_is_committed_early(tmp_path):
    pace = Pace(toy_pipeline(tmp_path))
    for _ in range(16):
        assert not pace.full
        pace.add(Output(lines=[{"result": "x" * 1024}] * 1024), 0)
    assert pace.full
