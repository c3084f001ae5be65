import re

import pytest

from streamkit.api import SECOND, UsageError
from streamkit.config.load import load
from tests.folder import ROOT

SUMMARY = "summaries: {s: {type: max-error, value: v, buckets: 4}}\n"
FILES = "source: {file: in.csv}\n" + SUMMARY
KAFKA = "name: n\nsource: {kafka: {servers: 'localhost:1', topic: t}}\n" + SUMMARY


@pytest.fixture
def loaded(tmp_path):
    def load_text(text):
        (tmp_path / "plant.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load(tmp_path / "plant.yaml")

    return load_text


def with_summary(settings):
    return f"source: {{file: in.csv}}\nsummaries:\n  s: {{{settings}}}\n"


@pytest.mark.parametrize("key", ["lateness", "late", "state", "max_state"])
def test_the_default_in_the_docs_changes_nothing(loaded, key):
    (default,) = re.findall(rf"^\| `{key}` \|.*\| `(.*)` \|$", (ROOT / "docs/pipeline.md").read_text(), re.MULTILINE)
    spelt_out = loaded(f"{FILES}time: ts\n{key}: {default.replace('NAME', 'plant')}")
    assert getattr(spelt_out, key) == getattr(loaded(f"{FILES}time: ts"), key)


def test_defaults_that_follow_from_other_settings(loaded, tmp_path):
    pipeline = loaded(FILES + "time: ts\nwindow: 1h\nsink: {file: out/day.csv}\n")
    assert (pipeline.name, pipeline.idle) == ("plant", 3600 * SECOND + pipeline.lateness)
    assert (pipeline.live_emit_every, loaded(FILES).live_emit_every) == (None, 10 * SECOND)
    assert pipeline.sink.connector.flat and pipeline.rejected.file == tmp_path / "out/day.rejected.jsonl"
    assert pipeline.state == tmp_path / ".streamkit/plant"


def test_kafka_sinks_borrow_the_sources_connection(loaded):
    text = KAFKA.replace("topic: t", "topic: t, sasl: {mechanism: PLAIN, username: u, password: 1.50}")
    pipeline = loaded(
        text + "window: 1h\nsink: {kafka: {topic: out}}\nmetrics: {kafka: {servers: 'other:1', topic: m}}\n"
    )
    assert pipeline.time.field == ["kafka.timestamp"]
    assert pipeline.rejected.kafka.topic == "out.rejected"
    assert pipeline.rejected.kafka.sasl.password.get_secret_value() == "1.50"
    assert pipeline.metrics.kafka.sasl is None, "another cluster must not be sent this one's password"


def test_variables_are_values_and_never_yaml(loaded, monkeypatch):
    monkeypatch.setenv("FIELD", "a, buckets: 9 ${OTHER}")
    monkeypatch.delenv("BUCKETS", raising=False)
    settings = (
        loaded(with_summary("type: max-error, value: '${FIELD}', buckets: '${BUCKETS:-3}'")).summaries["s"].settings
    )
    assert (settings.value, settings.buckets) == ("a, buckets: 9 ${OTHER}", 3)


def test_scalars_keep_their_spelling(loaded):
    spec = loaded(
        with_summary("type: max-error, value: no, buckets: 010, epsilon: 1e-2, overrides: {007: {buckets: 2}}")
        + "key: k"
    )
    spec = spec.summaries["s"]
    assert (spec.settings.value, spec.settings.buckets, spec.settings.epsilon) == ("no", 10, 0.01)
    assert (spec.settings_for("007").buckets, spec.settings_for("7").buckets) == (2, 10)


def test_anchors_and_merges(loaded):
    text = "source: {file: a}\nsummaries:\n  a: &a {type: max-error, value: v, buckets: 4}\n  b: {<<: *a, buckets: 8}\n"
    assert [spec.settings.buckets for spec in loaded(text).summaries.values()] == [4, 8]


@pytest.mark.parametrize("device", ["/dev/null", "/dev/stdout", "'-'"])
def test_rejects_go_to_standard_error_when_the_sink_is_a_device(loaded, device):
    assert loaded(FILES + f"sink: {{file: {device}}}").rejected.file is None


def test_a_tilde_is_a_home_folder_only_where_there_is_one(loaded, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    pipeline = loaded(SUMMARY + "source: {file: [~/in.csv, ~old.csv]}\nsink: {file: ~new.pq}")
    assert list(map(str, pipeline.source.file)) == ["/home/me/in.csv", "~old.csv"]
    assert (pipeline.sink.file, pipeline.sink.connector.format) == (tmp_path / "~new.pq", "parquet")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_as_windows_saves_it(loaded, encoding):
    assert loaded((FILES + "key: größe\n").replace("\n", "\r\n").encode(encoding)).key == "größe"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FILES + "windw: 1h", ":3: windw: unknown key; did you mean 'window'"),
        (FILES + "time: t\nwindow:\n  size: 1h\n  stp: 1m", ":6: window.stp: unknown key; did you mean 'step'"),
        (FILES + "key: a\nkey: b", ":4: key: this key is already given on line 3"),
        (FILES + "window: 1h", ":3: window: a window of time needs time"),
        (FILES + "window: 100", "{records: 100}"),
        (FILES + "time: t\nwindow: 1 hour", ":4: window: '1 hour' is not a duration"),
        (FILES + "time: t\nwindow: {size: 1d, step: 1m}", "at most 100 steps"),
        (FILES + "time: t\nwindow: {size: 1m, step: 1h}", "leave records out"),
        (FILES + "key: #id", ":3: key: it has no value"),
        (FILES + "key: kafka.key", "needs a Kafka source"),
        (FILES + "sink: out.jsonl", ":3: sink: expected keys with values, as in {file: out.jsonl}"),
        (FILES + "sink: {file: ./in.csv}", "is also the source"),
        (FILES + "sink: {file: plant.yaml}", "writes no .yaml files"),
        (FILES + "sink: {file: a}\nrejected: {file: a}", "is also used by sink"),
        (FILES + "name: n\nsink: {kafka: {topic: t}}", "'servers' is required"),
        (FILES + "sink: {file: 'gopher://lake/x.parquet'}", "cannot write to gopher:// addresses"),
        (FILES + "rejected: {file: x.npy}", "writes no .npy files"),
        (FILES + "max_rejected: 1", "write a percentage"),
        (FILES + "sink: {kafak: {topic: t}}", "did you mean 'kafka'"),
        (FILES + "name: ../up", "no slash"),
        (FILES + "key: ${not closed", "write ${NAME}"),
        (FILES + "key: !!python/object:os.system x", "tags are not supported"),
        (FILES + "key: [unclosed\n", "not valid YAML"),
        (FILES + "sink:\n\tfile: a", ":4: not valid YAML"),
        (KAFKA.removeprefix("name: n\n"), "name: required with Kafka"),
        (KAFKA + "sink: {kafka: {topic: t}}", "is also the source"),
        (SUMMARY, "'source' is required"),
        ("", "'source' is required"),
        ("- a", "expected keys with values"),
        (b"\xff\x00\x01", "UTF-8"),
        (with_summary("type: max-error, buckets: 4"), ":3: summaries.s: 'value' is required"),
        (with_summary("type: max-error, value: v"), "'buckets' is required"),
        (with_summary("type: max-error, value: v, buckets: 4, were: {}"), "did you mean 'where'"),
        (with_summary("type: max-error, value: v, buckets: 4, where: {a: {mn: 1}}"), "did you mean 'min'"),
        (with_summary("type: max-error, value: v, buckets: 4, overrides: {a: {value: w}}"), "cannot read other fields"),
        (with_summary("type: max-error, value: v, buckets: 4, overrides: {a: {buckets: 0}}"), "overrides.a.buckets"),
        (with_summary("type: max-error, value: v, buckets: 4, overrides: {a: {buckets: 2}}"), "it needs key"),
        (with_summary("type: max-error, value: v, buckets: 4, where: {a: []}"), "no record could pass"),
        (with_summary("type: k-center, point: [a, b, c], k: 2, metric: haversine"), "haversine takes 2"),
        (with_summary("type: k-center, point: p, k: 2, metric: euclidian"), "did you mean 'euclidean'"),
    ],
)
def test_a_mistake_is_named_with_its_place_and_fix(loaded, text, message):
    with pytest.raises(UsageError, match=r"plant\.yaml") as raised:
        loaded(text)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    "sasl",
    [
        "{mechanism: PLAIN, username: u, password: [hunter2]}",
        "{mechanism: PLAIN, username: u, password:hunter2}",
        "{mechanism: PLAIN, username: u, password: my,hunter2}",
        "hunter2",
        "{mechanism: PLAIN, username: u, password: *hunter2}",
        "{mechanism: PLAIN, username: u, password: !hunter2!x }",
        "{mechanism: x, password: hunter2",
    ],
)
def test_messages_hold_no_secret(loaded, sasl):
    with pytest.raises(UsageError) as raised:
        loaded(KAFKA.replace("topic: t", f"topic: t, sasl: {sasl}"))
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        (
            "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(30)),
            "aliases are expanded",
        ),
        ("a0: &a0 {x: 1}\n" + "".join(f"a{i + 1}: &a{i + 1} {{<<: [{f'*a{i}, ' * 9}]}}\n" for i in range(30)), "1 MiB"),
        ("a: &a [*a]", "64 levels"),
        ("a: " + "[" * 100_000, "64 levels"),
        ("#" * 2**20 + "\n", "1 MiB"),
    ],
    ids=["aliases", "merges", "cycle", "depth", "size"],
)
def test_limits(loaded, text, limit):
    with pytest.raises(UsageError, match=re.escape(limit)):
        loaded(text)
