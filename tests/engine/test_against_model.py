"""Both engines give what the plain model gives, however records are batched and whenever state is restored."""

import numpy as np
import pytest

from streamkit.api import SECOND, parse_times
from streamkit.engine.finished import FinishedEngine
from streamkit.engine.host import LocalHost
from streamkit.engine.live import LiveEngine
from tests.engine.model import Model
from tests.engine.recording import batch_of, cut_at_random, pipeline_of

WINDOWS = [None, "20s", {"size": "25s", "step": "10s"}, {"records": 7}]
START = 1_700_000_000 * SECOND
NOW = START + 10**6 * SECOND


def unruly_records(rng, count):
    written = START + rng.choice([0, 1, 2, 60], count, p=[0.3, 0.4, 0.28, 0.02]).cumsum() * SECOND
    skew = rng.choice([0, -3, -8, -30, -200, 40, 5000], count, p=[0.6, 0.15, 0.1, 0.06, 0.03, 0.04, 0.02]) * SECOND
    return [
        {
            "k": "abc"[rng.integers(3)],
            "t": int(written[i] + skew[i]),
            "v": [float(i), None, "oops"][rng.choice(3, p=[0.85, 0.1, 0.05])],
            "partition": int(rng.integers(2)),
            "offset": i,
            "written": int(written[i]),
        }
        for i in range(count)
    ]


def essence(line):
    window = line["window"] or {"first": 0}
    start = window["first"] if "first" in window else parse_times([window["start"]]).item()
    assert line["final"] and line["count"] == len(line["result"]["values"])
    return line["key"], start, line["part"], line["result"]["values"], line["missing"]


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("kind", ["recorder", "ordered"])
def test_live(kind, window):
    summaries = {"s": {"type": kind, "value": "v"}}
    pipeline = pipeline_of(key="k", time="t", window=window, lateness="5s", idle="50s", summaries=summaries)
    for seed in range(25):
        rng = np.random.default_rng(seed)
        records, model = unruly_records(rng, 200), Model(pipeline, kind == "ordered")
        for record in records:
            model.arrive(record)
        model.drain()

        stored, outputs = {}, []
        engine = LiveEngine(pipeline, LocalHost(), stored)
        for part in cut_at_random(rng, records):
            outputs.append(engine.step(batch_of(pipeline, part), NOW))
            if rng.random() < 0.3:
                outputs.append(engine.tick(NOW, 0))
                stored = {name: entry for name, entry in (stored | engine.changes()).items() if entry is not None}
                assert engine.state_bytes() == sum(len(entry) for name, entry in stored.items() if name != "task")
                engine = LiveEngine(pipeline, LocalHost(), stored) if rng.random() < 0.5 else engine
        outputs.append(engine.drain())

        lines = [line for output in outputs for line in output.lines]
        assert sorted(map(essence, lines)) == sorted(model.closed)
        assert len({line["id"] for line in lines}) == len(lines)
        assert [(r["source"]["line"], r["reason"]) for output in outputs for r in output.rejected] == model.rejected
        assert sum(o.usable["s"] + o.missing["s"] + len(o.rejected) for o in outputs) == len(records)
        assert [name for name, entry in (stored | engine.changes()).items() if entry is not None] in ([], ["task"])
        assert (engine.open_windows, engine.state_bytes()) == (0, 0)


@pytest.mark.parametrize("window", WINDOWS)
def test_finished(window):
    summaries = {"s": {"type": "recorder", "value": "v"}}
    pipeline = pipeline_of(key="k", time="t", window=window, summaries=summaries, idle="3000d")
    for seed in range(25):
        rng = np.random.default_rng(seed)
        records = sorted(unruly_records(rng, 200), key=lambda record: record["t"])
        model = Model(pipeline, ordered=False)
        for record in records:
            model.arrive(record | {"written": NOW})
        model.drain()

        engine = FinishedEngine(pipeline, LocalHost())
        outputs = [*(engine.step(batch_of(pipeline, part)) for part in cut_at_random(rng, records)), *engine.finish()]
        found = [essence(line) for output in outputs for line in output.lines]
        assert sorted(found) == sorted((key, start, None, *rest) for key, start, _, *rest in model.closed)
        for key in "abc":
            starts = [start for name, start, *_ in found if name == key]
            assert starts == sorted(starts)
