import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import jsonschema
import pytest
import yaml

from tests.folder import COMMAND, ROOT, eventually

SHAPE = {"s": {"type": "max-error", "value": "v", "buckets": 2}}


def pipeline(folder, content, **sections):
    source = {"file": folder.write("in.csv", content)}
    return folder.pipeline(**{"source": source, "summaries": SHAPE, "sink": {"file": "out.jsonl"}} | sections)


def test_a_file_out_of_order_gives_the_sorted_files_result(folder, rng):
    rows = [f"{'abc'[i % 3]},{1_700_000_000 + i},{rng.normal()}\n" for i in range(3000)]
    outputs = []
    for ordered in (rows, rows[::-1]):
        name = pipeline(folder, "".join(["k,t,v\n", *ordered, "a,1,oops\n"]), key="k", time="t", window="10m")
        assert "1 rejected (1 invalid); see out.rejected.jsonl" in folder.streamkit("run", name).stderr
        outputs.append((folder.lines("out.jsonl"), folder.lines("out.rejected.jsonl")))
    assert outputs[0] == outputs[1]
    assert sum(line["count"] for line in outputs[0][0]) == 3000


def test_a_rerun_replaces_both_outputs_and_keeps_permissions_and_links(folder):
    (folder.path / "out.jsonl").symlink_to(folder.write("real.jsonl", ""))
    (folder.path / "real.jsonl").chmod(0o600)
    folder.streamkit("run", pipeline(folder, "v\n1\n2\nx\n"))
    folder.streamkit("run", pipeline(folder, "v\n1\n2\n3\n"))
    assert ([line["count"] for line in folder.lines("real.jsonl")], folder.lines("out.rejected.jsonl")) == ([3], [])
    assert (folder.path / "real.jsonl").stat().st_mode & 0o777 == 0o600


def test_a_mostly_rejected_file_fails_with_its_cause_and_changes_nothing(folder):
    name = pipeline(folder, "v\n1\n")
    folder.streamkit("run", name)
    before = folder.lines("out.jsonl"), sorted(folder.path.iterdir())
    message = folder.streamkit("run", pipeline(folder, "v\n1\nhot\ncold\n"), status=1).stderr
    assert "2 of 3 records" in message and "not a number" in message and "line 3" in message
    assert (folder.lines("out.jsonl"), sorted(folder.path.iterdir())) == before


@pytest.mark.parametrize("mode", [[], ["--drain"]])
def test_rejections_are_judged_over_the_whole_run(folder, mode):
    folder.write("parts/good.csv", "v\n" + "1\n" * 50)
    folder.write("parts/poor.csv", "v\n" + "1\nx\n" * 50)
    name = folder.pipeline(source={"file": "parts"}, summaries=SHAPE, sink={"file": "out.jsonl"}, http=False)
    assert "50 of 150 records" in folder.streamkit("run", name, *mode, status=1).stderr
    folder.write("parts/poor.csv", "v\nx\n")
    folder.streamkit("run", name, *mode)
    assert [line["count"] for line in folder.lines("out.jsonl")] == [50]


@pytest.mark.parametrize("sink", ["out.jsonl", "out.csv", "out.parquet"])
def test_a_plain_run_never_replaces_what_a_drain_wrote(folder, sink):
    name = pipeline(folder, "v\n1\n2\n", sink={"file": sink}, http=False)
    folder.streamkit("run", name, "--drain")
    shutil.rmtree(folder.path / ".streamkit")
    assert "--drain" in folder.streamkit("run", name, status=2).stderr


def test_a_plain_run_is_refused_beside_a_follower_that_has_written_nothing(folder):
    name = pipeline(folder, "v\n", http=False)
    process = folder.start("run", name, "--follow")
    eventually(lambda: "is running" in folder.log(process))
    assert "is running with --follow" in folder.streamkit("run", name, status=2).stderr


def test_a_full_disk_leaves_the_earlier_output(folder):
    name = pipeline(folder, "v\n" + "1\n" * 200, window={"records": 1})
    folder.streamkit("run", name)
    before = folder.lines("out.jsonl"), sorted(folder.path.iterdir())
    done = subprocess.run(
        [COMMAND, "run", name],
        cwd=folder.path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
    )
    assert (done.returncode, done.stderr) == (1, "error: cannot write out.jsonl: File too large\n")
    assert (folder.lines("out.jsonl"), sorted(folder.path.iterdir())) == before


@pytest.mark.parametrize(
    ("stop", "in_background"), [(signal.SIGINT, False), (signal.SIGTERM, False), (signal.SIGTERM, True)]
)
def test_an_interrupted_run_leaves_nothing_behind(folder, stop, in_background):
    name = pipeline(folder, "v\n" + "1\n" * 3_000_000, window={"records": 20})
    signal.signal(signal.SIGINT, signal.SIG_IGN if in_background else signal.default_int_handler)
    process = folder.start("run", name)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    eventually(lambda: any(draft.stat().st_size for draft in folder.path.glob(".streamkit-*")))
    process.send_signal(stop)
    assert process.wait(120) == 130
    assert "Traceback" not in folder.log(process)
    assert not [*folder.path.glob(".streamkit-*"), *folder.path.glob("out*")]


def test_sigterm_stops_verify_in_the_background(folder):
    name = pipeline(folder, "v\n1\n")
    os.mkfifo(pipe := folder.path / "written.jsonl")
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    process = folder.start("verify", name, "--written", pipe)
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def opened():
        with suppress(OSError):  # Nothing reads the pipe yet.
            return os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)

    descriptor = eventually(opened)
    process.send_signal(signal.SIGTERM)
    os.close(descriptor)
    assert process.wait(120) == 130 and "Traceback" not in folder.log(process)


def test_a_device_is_written_to_and_not_replaced(folder):
    name = pipeline(folder, "v\n1\n2\nx\n", sink={"file": "/dev/stdout"}, rejected={"file": os.devnull})
    assert json.loads(folder.streamkit("run", name).stdout)["count"] == 2


def test_a_filter_that_nothing_passes_is_pointed_out(folder):
    name = pipeline(folder, "k,v\na,1\n", summaries={"s": SHAPE["s"] | {"where": {"k": "A"}}})
    assert "no record passed" in folder.streamkit("run", name).stderr


@pytest.mark.parametrize("arguments", [["--help"], ["check", "pipeline.yaml"], ["schema"]])
def test_light_commands_load_no_compiler_and_no_reader(folder, arguments):
    pipeline(folder, "")
    command = [sys.executable, "-X", "importtime", COMMAND, *arguments]
    done = subprocess.run(command, cwd=folder.path, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded and not loaded & {"numba", "pyarrow", "polars", "duckdb", "aiokafka"}


@pytest.mark.parametrize("name", ["in.csv", "in.jsonl"])
def test_a_warm_run_imports_no_compiler_and_no_data_frames(folder, name):
    folder.write("in.csv", "k,t,v\na,1700000000,1\n")
    folder.jsonl("in.jsonl", [{"k": "a", "t": 1700000000, "v": 1}])
    file = folder.pipeline(source={"file": name}, key="k", time="t", window="1h", summaries=SHAPE)
    command = [sys.executable, "-X", "importtime", COMMAND, "run", file]
    *_, warm = (subprocess.run(command, cwd=folder.path, capture_output=True, text=True, check=True) for _ in range(2))
    loaded = {line.rpartition("|")[2].strip() for line in warm.stderr.splitlines()}
    assert "llvmlite" in loaded and not loaded & {"numba", "scipy", "pandas.core"}


def test_the_schema_takes_every_example_and_refuses_mistakes(folder):
    validator = jsonschema.Draft202012Validator(json.loads(folder.streamkit("schema").stdout))
    validator.check_schema(validator.schema)
    examples = [yaml.safe_load(path.read_text()) for path in (ROOT / "configs").glob("*.yaml")]
    assert examples and [list(validator.iter_errors(example)) for example in examples] == [[]] * len(examples)
    good = {"source": {"file": "a"}, "window": "1h", "time": "t", "summaries": SHAPE}
    assert validator.is_valid(good | {"summaries": {"s": SHAPE["s"] | {"buckets": "${BUCKETS}"}}})
    for mistake in ({"bukets": 1}, {"buckets": 0}, {"type": "other"}):
        assert not validator.is_valid(good | {"summaries": {"s": SHAPE["s"] | mistake}})
