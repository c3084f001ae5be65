"""What the user of a faulty plugin sees."""

import json

import pytest

from tests.folder import eventually
from tests.installs import put_plugin

TOTAL = """
from streamkit.api import Certificate, Summarizer, Summary, ValueSettings, hookimpl

class Total(Summarizer):
    name = "total"
    settings_model = ValueSettings
    count = total = 0

    def update(self, records):
        self.count += len(records)
        self.total += sum(records.data.tolist())

    def summary(self):
        return Summary(self.count, {"total": self.total})

    def dump(self):
        return {"count": self.count, "total": self.total}

    def restore(self, state):
        self.count, self.total = state["count"], state["total"]

@hookimpl
def streamkit_summarizers():
    return [Total]
"""

FRAGILE = f"""{TOTAL}
class Total(Total):
    def update(self, records):
        if (records.data == 13).any():
            raise RuntimeError("unlucky")
        super().update(records)
"""

SECOND_RELEASE = f"""{TOTAL}
class Total(Total):
    state_version = 2

    def dump(self):
        return {{"both": [self.count, self.total]}}

    def restore(self, state):
        self.count, self.total = state["both"]
"""

MIGRATION = """
    @classmethod
    def migrate(cls, state, version):
        return {"both": [state["count"], state["total"]]}
"""


@pytest.fixture
def pipeline(folder):
    folder.jsonl("in.jsonl", [{"k": "a", "v": 1}, {"k": "b", "v": 2}])
    return folder.pipeline(
        source={"file": "in.jsonl"},
        key="k",
        summaries={"sum": {"type": "total", "value": "v"}},
        sink={"file": "out.jsonl"},
        emit_every="100ms",
        http=False,
    )


def append(folder, key, value):
    with (folder.path / "in.jsonl").open("a") as file:
        print(json.dumps({"k": key, "v": value}), file=file)


def totals(folder, *, final):
    return {line["key"]: line["result"]["total"] for line in folder.lines("out.jsonl") if line["final"] == final}


def follow_until(folder, pipeline, env, expected):
    """Leaves the summaries open, in the stored state."""
    process = folder.start("run", pipeline, "--follow", env=env)
    eventually(lambda: totals(folder, final=False) == expected or process.poll() is not None)
    process.terminate()
    assert process.wait() == 0, folder.log(process)


def test_plugins_that_fail_to_load_cost_a_warning_each(folder, pipeline):
    put_plugin(folder, "absent", "import a_module_that_is_not_there")
    put_plugin(folder, "exiting", "raise SystemExit('no licence')")
    put_plugin(folder, "garbled", "def (")
    put_plugin(folder, "future", TOTAL + "STREAMKIT_API = 2")
    put_plugin(folder, "misspelt", TOTAL.replace("streamkit_summarizers", "streamkit_summarisers"))
    put_plugin(folder, "partial", TOTAL.replace("[Total]", "[Total, 'another']"))
    env = put_plugin(folder, "sound", TOTAL)
    causes = {
        "absent": "No module named 'a_module_that_is_not_there' (streamkit_absent.py, line 1)",
        "exiting": "SystemExit: no licence",
        "future": "version 2 of the plugin API",
        "garbled": "SyntaxError",
        "misspelt": "did you mean 'streamkit_summarizers'?",
        "partial": "'another' is no type",
    }
    warnings = [line for line in folder.streamkit("run", pipeline, env=env).stderr.splitlines() if "WARNING" in line]
    assert totals(folder, final=True) == {"a": 1, "b": 2}
    for warning, (name, cause) in zip(warnings, causes.items(), strict=True):
        assert f"the plugin '{name}' of streamkit-{name} is left out" in warning
        assert cause in warning
    assert "'garbled' of streamkit-garbled" in folder.streamkit("plugins", env=env).stdout.partition("Left out")[2]


def test_a_clash_stops_only_the_pipelines_that_use_the_name(folder, pipeline):
    put_plugin(folder, "one", TOTAL)
    env = put_plugin(folder, "two", TOTAL + "print('a greeting, which must not spoil the results')")
    message = folder.streamkit("run", pipeline, env=env, status=2).stderr
    assert "streamkit-one and streamkit-two both offer the type 'total'" in message
    assert folder.streamkit("plugins", env=env).stdout.count("another package offers this name too") == 2
    done = folder.streamkit("summarize", "max-error", "in.jsonl", "--value", "v", "--buckets", 1, env=env)
    assert json.loads(done.stdout)["count"] == 2


@pytest.mark.parametrize("pooled", [False, True], ids=["in process", "pooled"])
def test_an_exception_commits_nothing_and_a_mended_plugin_goes_on(folder, pipeline, pooled):
    env = put_plugin(folder, "total", f"{FRAGILE}Total.pooled = {pooled}")
    follow_until(folder, pipeline, env, {"a": 1, "b": 2})
    written = folder.lines("out.jsonl")
    append(folder, "a", 10)
    append(folder, "b", 13)
    message = folder.streamkit("run", pipeline, "--drain", env=env, status=1).stderr
    assert "the type total of streamkit-total failed in the summary 'sum' for the key 'b'" in message
    assert "RuntimeError: unlucky (streamkit_total.py, line" in message
    assert folder.lines("out.jsonl") == written
    folder.streamkit("run", pipeline, "--drain", env=put_plugin(folder, "total", TOTAL))
    assert totals(folder, final=True) == {"a": 11, "b": 15}


def test_the_line_that_is_named_is_the_plugins_and_not_a_librarys(folder, pipeline):
    source = f"{TOTAL}import statistics\nTotal.summary = lambda self: statistics.mean([])"
    message = folder.streamkit("run", pipeline, env=put_plugin(folder, "total", source), status=1).stderr
    assert f"one data point (streamkit_total.py, line {len(source.splitlines())})" in message


@pytest.mark.parametrize(
    ("summary", "cause"),
    [
        ("None", "summary() must return a Summary, not None"),
        ("Summary(1, {'mean': float('nan')})", "result['mean'] is nan"),
        ("Summary(1, {}, Certificate(1.0, 2.0))", "lower bound cannot be 2.0"),
    ],
)
def test_a_bad_result_stops_the_run_and_leaves_the_earlier_output(folder, pipeline, summary, cause):
    folder.jsonl("out.jsonl", ["earlier"])
    env = put_plugin(folder, "total", f"{TOTAL}Total.summary = lambda self: {summary}")
    message = folder.streamkit("run", pipeline, env=env, status=1).stderr
    assert "the type total of streamkit-total failed in the summary 'sum' for the key 'a'" in message
    assert cause in message
    assert folder.lines("out.jsonl") == ["earlier"]


@pytest.mark.parametrize("pooled", [False, True], ids=["in process", "pooled"])
def test_state_from_an_older_or_newer_release(folder, pipeline, pooled):
    def release(source):
        return put_plugin(folder, "total", f"{source}\nTotal.pooled = {pooled}")

    def refusal(source):
        return folder.streamkit("run", pipeline, "--drain", env=release(source), status=2).stderr

    follow_until(folder, pipeline, release(TOTAL), {"a": 1, "b": 2})
    append(folder, "a", 10)
    assert "cannot read the stored state: it has no migration from version 1" in refusal(SECOND_RELEASE)
    follow_until(folder, pipeline, release(SECOND_RELEASE + MIGRATION), {"a": 11, "b": 2})
    assert "a newer release of the plugin wrote it, as version 2; this one has 1" in refusal(TOTAL)
    folder.streamkit("run", pipeline, "--drain", env=release(SECOND_RELEASE + MIGRATION))
    assert totals(folder, final=True) == {"a": 11, "b": 2}


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        ("validate = classmethod(lambda *_: {'low': [0, 1]})", "must give 'low' an array of booleans"),
        ("flatten = classmethod(lambda *_: 1 / 0)", "failed to flatten a result: ZeroDivisionError"),
    ],
)
def test_a_faulty_optional_method_stops_the_run(folder, pipeline, method, cause):
    env = put_plugin(folder, "total", f"{TOTAL}Total.{method}")
    arguments = ("summarize", "total", "in.jsonl", "--value", "v", "-o", "out.csv")
    assert cause in folder.streamkit(*arguments, env=env, status=1).stderr
    assert not (folder.path / "out.csv").exists()


def test_a_dump_that_returns_nothing_is_not_committed(folder, pipeline):
    env = put_plugin(folder, "total", f"{TOTAL}Total.dump = lambda self: None")
    assert "dump() must return a dict" in folder.streamkit("run", pipeline, "--follow", env=env, status=1).stderr
    folder.streamkit("run", pipeline, "--drain", env=put_plugin(folder, "total", TOTAL))
    assert totals(folder, final=True) == {"a": 1, "b": 2}


def test_a_faulty_merge_is_blamed_on_its_type(folder, pipeline):
    env = put_plugin(folder, "total", f"{TOTAL}Total.merge_results = classmethod(lambda *_: 1 / 0)")
    folder.streamkit("run", pipeline, env=env)
    message = folder.streamkit("merge", "out.jsonl", "--each", env=env, status=1).stderr
    assert "the type total of streamkit-total failed to merge: ZeroDivisionError" in message


def test_a_format_with_uneven_columns_is_blamed(folder):
    source = """
from streamkit.api import Format, Table, hookimpl

class Uneven(Format):
    name, suffixes = "uneven", (".uneven",)

    def read(self, file, request):
        yield Table({"k": ["a"], "v": [1, 2]})

streamkit_formats = hookimpl(lambda: [Uneven()])
"""
    folder.write("in.uneven", "anything")
    arguments = ("summarize", "max-error", "in.uneven", "--value", "v", "--buckets", 1)
    message = folder.streamkit(*arguments, env=put_plugin(folder, "uneven", source), status=1).stderr
    assert "the format uneven failed: a Table's columns" in message
