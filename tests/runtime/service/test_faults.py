"""Real processes under real faults. Each run must end with the output of one that was never disturbed."""

import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.folder import COMMAND, eventually
from tests.runtime import toys

T0 = 1_700_000_000


def text(numbers):
    return "".join(
        "{oops\n" if i % 97 == 96 else json.dumps({"k": f"k{i % 3}", "ts": T0 + i, "v": i}) + "\n" for i in numbers
    )


def append(folder, content):
    with (folder.path / "in.jsonl").open("a") as file:
        file.write(content)


def pipeline(folder, kind="trace", *, name="out", **sections):
    base = {"source": {"file": "in.jsonl"}, "key": "k", "time": "ts", "window": "10m", "http": False}
    base |= {"summaries": {"s": {"type": kind, "value": "v", "rows": 10}}, "sink": {"file": f"{name}.jsonl"}}
    return folder.pipeline(f"{name}.yaml", name="p", state=f"{name}.state", **base | sections)


def output(folder, name):
    return [sorted(map(json.dumps, folder.lines(f"{name}{ending}.jsonl"))) for ending in ("", ".rejected")]


def undisturbed(folder, env, kind="trace", **sections):
    folder.streamkit("run", pipeline(folder, kind, name="calm", **sections), "--drain", env=env)
    return output(folder, "calm")


def workers(process):
    listed = subprocess.run(["ps", "-A", "-o", "pid=,ppid=,stat="], capture_output=True, text=True, check=True).stdout
    rows = [row.split() for row in listed.splitlines()]
    return [int(pid) for pid, parent, state in rows if int(parent) == process.pid and state[0] != "Z"]


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True, check=False).stdout
    return state.strip()[:1] not in ("", "Z")


@pytest.fixture
def env(folder):
    return toys.install(folder) | {"NUMBA_NUM_THREADS": "2"}


@pytest.mark.parametrize("stride", [19, pytest.param(1, marks=[pytest.mark.faults, pytest.mark.timeout(1800)])])
def test_a_kill_at_any_step_of_a_commit(folder, stride):
    append(folder, text(range(300)))
    command = [sys.executable, "-m", "tests.runtime.service.killer", folder.path, str(stride)]
    subprocess.run(command, cwd=Path(__file__).parents[3], check=True, capture_output=True)
    tries = [path.name for path in folder.path.iterdir() if path.is_dir()]
    assert len(tries) > 200 // stride and all(expected := output(folder, "0/out"))
    assert [name for name in tries if output(folder, f"{name}/out") != expected] == []


@pytest.mark.parametrize(
    ("sections", "failing"),
    [({}, "out.jsonl"), ({"summaries": {"s": {"type": "trace", "value": "v"}}, "window": "1d"}, "the state")],
)
def test_a_full_disk_commits_nothing(folder, env, sections, failing):
    append(folder, text(range(20_000)))
    expected, name = undisturbed(folder, env, **sections), pipeline(folder, **sections)
    full = subprocess.run(
        [COMMAND, "run", name, "--follow"],
        cwd=folder.path,
        env=os.environ | env,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert full.returncode == 1 and "Traceback" not in full.stderr
    assert "cannot write" in full.stderr and failing in full.stderr.splitlines()[-1]
    assert output(folder, "out") == [[], []]
    folder.streamkit("run", name, "--drain", env=env)
    assert output(folder, "out") == expected


def test_workers_that_are_killed_under_load_change_nothing(folder, env, rng):
    name = pipeline(folder, "pooled-trace")
    append(folder, "")
    service = folder.start("run", name, "--follow", env=env)
    for start in range(0, 30_000, 10_000):
        append(folder, text(range(start, start + 1000)))
        eventually(lambda start=start: len(folder.lines("out.rejected.jsonl")) >= (start + 1000) // 97)
        for part in range(start + 1000, start + 10_000, 1000):
            append(folder, text(range(part, part + 1000)))
            if part == start + 5000:
                os.kill(int(rng.choice(workers(service))), signal.SIGKILL)
    eventually(lambda: len(folder.lines("out.rejected.jsonl")) == 30_000 // 97)
    left = workers(service)
    service.terminate()
    assert service.wait(60) == 0 and not any(map(is_running, left))
    assert folder.log(service).count("goes back to its last commit") == 3
    folder.streamkit("run", name, "--drain", env=env)
    assert output(folder, "out") == undisturbed(folder, env, "pooled-trace")


@pytest.mark.parametrize(
    ("value", "message"),
    [(toys.DIE, "5 times in a row"), (toys.RAISE, "pooled-trace of toys failed in the summary 's' for the key 'a'")],
)
def test_a_record_that_breaks_a_pooled_plugin_ends_the_run(folder, env, value, message):
    folder.jsonl("in.jsonl", [{"k": "a", "ts": T0, "v": value}])
    assert message in folder.streamkit("run", pipeline(folder, "pooled-trace"), "--drain", env=env, status=1).stderr
    assert output(folder, "out") == [[], []]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a worker needs the GIL to notice")
@pytest.mark.parametrize("signals", [[signal.SIGKILL], [signal.SIGTERM, signal.SIGINT]])
def test_no_worker_outlives_the_service(folder, env, signals):
    folder.jsonl("in.jsonl", [{"k": "a", "ts": T0, "v": toys.HOLD_THE_GIL}])
    service = folder.start("run", pipeline(folder, "pooled-trace"), "--drain", env=env)
    eventually(lambda: "holding the GIL" in folder.log(service))
    (worker,) = workers(service)
    for number in signals:
        service.send_signal(number)
    assert service.wait(30) == (1 if len(signals) > 1 else -signal.SIGKILL)
    eventually(lambda: not is_running(worker), 10)


def test_standard_output_a_metrics_file_ctrl_c_and_reset(folder, env):
    append(folder, text(range(1000)))
    name = pipeline(folder, sink=None, metrics={"file": "metrics.jsonl"})
    service = folder.start("run", name, "--follow", env=env)
    eventually(lambda: "10 rejected" in folder.log(service))
    assert "another streamkit" in folder.streamkit("reset", name, "--yes", env=env, status=1).stderr
    service.send_signal(signal.SIGINT)
    assert service.wait(60) == 0
    assert folder.lines("metrics.jsonl")[-1]["streamkit_records_total"] == 1000
    folder.streamkit("reset", name, stdin="n\n", env=env, status=1)
    printed = (folder.log(service) + folder.streamkit("run", name, "--drain", env=env).stdout).splitlines()
    folder.streamkit("reset", name, stdin="y\n", env=env)
    again = folder.streamkit("run", name, "--drain", env=env).stdout.splitlines()
    assert sorted(line for line in printed if '"final":true' in line) == sorted(again) != []
