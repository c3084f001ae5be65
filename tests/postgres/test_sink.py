"""The sink against a real server. What comes back is held against a JSON Lines sink, or read with plain SQL."""

import json
import re
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import anyio
import psycopg
import pyarrow as pa
import pytest

import streamkit
from streamkit.api import Commit, StreamkitError, TaskLostError, UsageError
from streamkit.config.load import build
from streamkit.connectors import postgres
from streamkit.connectors.postgres import cells, store
from streamkit.connectors.postgres.database import Database
from streamkit.results.reader import ResultReader, Selection
from streamkit.runtime.runner import Runner
from streamkit.runtime.sinks import Sinks
from streamkit.testing import sink_checks
from tests.docs.test_pages import FENCED
from tests.folder import ROOT

pytestmark = pytest.mark.xdist_group("postgres")

START = 1_700_006_400
SHAPE = {"shape": {"type": "max-error", "value": "v", "buckets": 4}}
EVERY_CELL = SHAPE | {
    "all": {"type": "archive", "value": "v"},
    "steps": {"type": "segments", "value": "v", "tolerance": 2},
    "modes": {"type": "k-center", "point": ["v", "w"], "k": 3},
}


@pytest.fixture
def given(server, table):
    usual = {"name": "plant", "source": {"file": "in.jsonl"}, "key": "k", "time": "ts", "window": "1h"}
    return usual | {"summaries": SHAPE, "sink": {"postgres": {"url": server.url, "table": table}}, "http": False}


@pytest.fixture
def plan(folder, given):
    return lambda live=False, **sections: build(given | sections, folder.path / "p.yaml", live=live)


@pytest.fixture
def feed(folder, rng):
    """Appends a reading a minute for each key, at times that have nanoseconds."""
    minutes = iter(range(10**6))

    def feed(count=150, keys=("a", "b"), bad=0):
        with (folder.path / "in.jsonl").open("a") as file:
            for _, minute in zip(range(count), minutes, strict=False):
                for key in keys:
                    ts, (v, w) = (START + 60 * minute) * 10**9 + 123_456_789, rng.normal(size=2)
                    file.write(json.dumps({"k": key, "ts": ts, "v": v, "w": w}) + "\n")
            file.write("{oops\0\n" * bad)

    return feed


def run(pipeline):
    try:
        anyio.run(Runner(pipeline, drain=True).run)
    except BaseExceptionGroup as error:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        raise error from None
    return pipeline


def results(pipeline, **chosen):
    with ResultReader([pipeline], Selection(**chosen)) as reader:
        return sorted((record.as_dict() for record in reader.records()), key=lambda record: record["id"])


@pytest.mark.parametrize("check", sink_checks("postgres", print), ids=str)
def test_conforms(check, server, table):
    settings = {"url": server.url, "table": table}
    next(each for each in sink_checks("postgres", lambda _: settings) if str(each) == str(check))()


def test_it_uses_only_the_public_api():
    imports = (
        re.findall(r"(?:from|import) (streamkit[\w.]*)", p.read_text()) for p in Path(*postgres.__path__).glob("*.py")
    )
    assert {name for names in imports for name in names if not name.startswith(postgres.__name__)} == {"streamkit.api"}


@pytest.mark.parametrize("live", [False, True])
def test_every_kind_of_cell_and_key_comes_back_as_a_file_has_it(plan, feed, rng, sql, table, live):
    keys = ["007", "a\0b", "a␀0b", "a␀b", "ab", "'); --\n\\.\n%s $1", rng.bytes(50_000).hex(), "x" * 100_000]
    feed(70, keys, bad=1)
    in_file = results(run(plan(live, summaries=EVERY_CELL, sink={"file": "out.jsonl"})))
    pipeline = run(plan(live, summaries=EVERY_CELL))
    assert results(pipeline) == in_file
    assert {record["key"] for record in in_file} == set(keys)
    for key in keys:
        assert results(pipeline, key=key) == [record for record in in_file if record["key"] == key]
    query = f'SELECT DISTINCT pg_typeof("values")::text, first_time_nanos FROM {table} WHERE summary = %s'
    assert sql(query, "all") == [("bytea", 789)]
    assert sql(f"SELECT pipeline, live, reason, line, record FROM {table}_rejected") == [
        ("plant", live, "malformed", 561, "{oops␀0")
    ]


def test_the_encoding_for_copy_is_what_the_server_reads(server):
    columns = {
        "integer": [-(2**63), None, 2**63 - 1],
        "number": [5e-324, float("inf"), None],
        "text": [None, "", "é\t"],
        "boolean": [True, False, None],
        "numbers": [[1.5, None], None, []],
        "binary": [b"\0\xff", b"", None],
    }
    kinds = [cells.SQL_TYPES[name] for name in columns]
    arrays = [pa.array(v[:1] + v, cells.ARROW_TYPES[k])[1:] for v, k in zip(columns.values(), kinds, strict=True)]
    arrays.append(pa.array([-1, None, 1999], pa.timestamp("ns", "UTC")))
    with psycopg.connect(server.url) as connection:
        connection.execute(
            f"CREATE TEMP TABLE t ({', '.join(f'c{i} {k}' for i, k in enumerate(kinds))}, t timestamptz)"
        )
        with connection.cursor().copy("COPY t FROM STDIN (FORMAT binary)") as copy:
            copy.write(cells.COPY_START + cells.copy_rows(arrays) + cells.COPY_END)
        *found, _, micros = zip(*connection.execute("SELECT *, extract(epoch FROM t) * 1e6 FROM t"), strict=True)
    assert list(map(list, found)) == list(columns.values())
    assert (micros, cells.nanos_of(arrays[-1]).to_pylist()) == ((-1, None, 1), [999, None, 999])


def test_odd_names_of_tables_and_columns(plan, folder, server, sql):
    odd, long = 'a"; %s $1 {x}', "n" * 70
    sql('CREATE SCHEMA "My schema"')
    folder.jsonl("in.jsonl", [{odd: "x", long: "y", "ts": START, "v": 1}])
    sink = {"postgres": {"url": server.url, "table": f"My schema.{odd}"}}
    (record,) = results(run(plan(True, key=[odd, long], sink=sink)), key="x/*")
    assert record["key_fields"] == {odd: "x", long: "y"}


def test_a_question_fetches_only_what_it_needs(plan, given, feed, folder):
    feed(300, ("p_1", "p_2", "px1", "q%"))
    for window in ("1h", None):
        pipeline = run(plan(summaries=EVERY_CELL, window=window))
        in_file = run(plan(summaries=EVERY_CELL, window=window, sink={"file": "out.parquet"}))
        moment = (START + 7200) * 10**9 + 123_456_789
        spans = [{}, {"start": moment, "end": moment + 1}, {"start": moment + 10**12}, {"end": moment + 10**12}]
        series = [{}, {"key": "p_*"}, {"key": ["q%", "*2"], "summary": "s*"}, {"field": "v"}]
        for chosen in (span | one for span in spans for one in series):
            expected, selection = results(in_file, **chosen), Selection(**chosen)
            assert results(pipeline, **chosen) == expected
            fetched = pipeline.sink.connector.select(
                pipeline.context(), selection.patterns, selection.start, selection.end
            )
            assert {i for some in fetched for i in some["id"].to_pylist()} == {record["id"] for record in expected}
    file = folder.path / folder.pipeline(**given)
    asked = {"every": "1h", "key": "p_*", "start": "2023-11-15T01:30:00Z"}
    assert streamkit.query(file, **asked).equals(streamkit.query(folder.path / "out.parquet", **asked))
    assert streamkit.read(file).equals(streamkit.read(folder.path / "out.parquet"))


def test_a_new_version_replaces_all_rows_of_the_old(plan, feed, sql, table):
    feed(50, ["a"])
    written = []
    for buckets in (5, 2):
        pipeline = run(plan(summaries={"shape": SHAPE["shape"] | {"buckets": buckets}}, sink={"file": "out.jsonl"}))
        with ResultReader([pipeline]) as reader:
            written += reader.records()

    async def commit(*batches):
        pipeline = plan(True)
        sinks = Sinks(pipeline, pipeline.context())
        async with sinks.opened(None) as opened, opened.take(0) as transaction:
            for batch in batches:
                await transaction.commit(Commit({"results": sinks.batch("results", batch)}, {}, {}))

    for batches in ([written[:1], written[1:]], [written]):
        anyio.run(commit, *batches)
        assert sql(f"SELECT item FROM {table} ORDER BY item") == [(0,), (1,)]


def test_state_of_any_size_is_stored_and_can_be_peeked_at(plan, feed, monkeypatch):
    monkeypatch.setattr(store, "PIECE_BYTES", 4)

    async def use(pipeline):
        async with Sinks(pipeline, pipeline.context()).opened(None) as opened:
            assert await opened.peek(1, "a") is None
            async with opened.take(1) as transaction:
                await transaction.commit(Commit({}, {"a": bytes(range(99)), "b": b"", "c": bytes(9)}, {}))
                await transaction.commit(Commit({}, {"c": b"1"}, {}))
                assert await transaction.load() == {"a": bytes(range(99)), "b": b"", "c": b"1"}
                assert (await opened.peek(1, "a"), await opened.peek(0, "a")) == (bytes(range(99)), None)

    anyio.run(use, plan(True))


def test_the_tables_of_release_0_2_are_read_and_lost_commits_are_noticed(plan, server, sql):
    sql((Path(__file__).parent / "samples/0.2.0.sql").read_text())

    async def use(pipeline):
        async with Sinks(pipeline, pipeline.context()).opened(None) as opened, opened.take(0) as transaction:
            assert await transaction.load() == {"a": b"\1\2\3", "b": b""}
            await transaction.commit(Commit({}, {"b": None}, {}))
            sql("UPDATE sample_tasks SET commits = commits - 1")  # A standby that was behind has taken over.
            with pytest.raises(TaskLostError, match="lost commits"):
                await transaction.commit(Commit({}, {"a": None}, {}))

    anyio.run(use, plan(True, sink={"postgres": {"url": server.url, "table": "sample"}}))


def test_a_new_summary_adds_columns_and_a_users_own_are_left_alone(plan, feed, sql, table):
    feed()
    run(plan(True))
    sql(f"ALTER TABLE {table} ADD seen timestamptz NOT NULL DEFAULT now(), ADD note jsonb")
    feed()
    found = results(run(plan(True, summaries=EVERY_CELL)))
    assert [sum(r["count"] for r in found if r["summary"] == name) for name in ("shape", "modes")] == [600, 300]
    assert "seen" not in str(found)
    assert sql(f"SELECT DISTINCT cardinality(point), other FROM {table} WHERE summary = 'modes'") == [(2, None)]
    indexed = sql("SELECT substring(indexdef, '\\((.*)\\)') FROM pg_indexes WHERE tablename = %s ORDER BY 1", table)
    assert indexed == [("first_time",), ("id, item",), ("key",), ("window_start",)]


def test_a_table_that_does_not_fit_is_refused(plan, feed, sql, table):
    feed()
    sql(f"CREATE TABLE {table} (customer text)")
    with pytest.raises(UsageError, match="made for something else"):
        run(plan())
    sql(f"ALTER TABLE {table} ADD pipeline text, ADD id text, ADD item bigint, ADD value real")
    with pytest.raises(UsageError, match=r"column value .* type real"):
        run(plan(True))


def test_a_bounded_run_replaces_only_its_own_rows_and_all_at_once(plan, feed, sql, table):
    def counts():
        rejected = sql(f"SELECT pipeline, count(*) FROM {table}_rejected GROUP BY 1 ORDER BY 1")
        return sql(f'SELECT pipeline, sum("last" - "first" + 1) FROM {table} GROUP BY 1 ORDER BY 1'), rejected

    feed(bad=1)
    run(plan(True, name="live"))
    run(plan())
    feed(bad=1)
    run(plan(window="2h"))
    assert (before := counts()) == ([("live", 300), ("plant", 600)], [("live", 1), ("plant", 2)])
    with pytest.raises(UsageError, match="live wrote under --follow or --drain"):
        run(plan(name="live"))
    feed(keys=["z"], bad=1)
    sql(f"ALTER TABLE {table} ADD CHECK (key <> 'z')")
    with pytest.raises(StreamkitError, match="violates check constraint"):
        run(plan())
    assert counts() == before


def test_a_live_run_does_not_count_the_records_of_a_plain_one_again(plan, feed, sql, table):
    feed()
    run(plan())
    with pytest.raises(UsageError, match="results of a plain run of plant"):
        run(plan(True))
    feed()
    run(plan(True, source={"file": "in.jsonl", "from": "2023-11-15T02:30:00Z"}))
    assert sql(f'SELECT sum("last" - "first" + 1) FROM {table}') == [(600,)]


def test_a_plain_run_is_refused_beside_state_that_has_no_results_yet_until_a_reset(plan, feed, sql, table):
    feed(0)
    live = run(plan(True))
    feed()
    with pytest.raises(UsageError, match="holds state that plant wrote"):
        run(plan())
    anyio.run(live.sink.connector.forget, live.context())
    run(plan())
    with pytest.raises(UsageError, match="results of a plain run of plant"):
        run(live)
    run(plan())
    assert sql(f'SELECT sum("last" - "first" + 1) FROM {table}') == [(300,)]


def test_a_commit_is_durable_on_a_server_that_does_not_wait_for_its_disk(plan, feed, server, sql, table):
    sink = {"postgres": {"url": f"{server.url}?options=-c%20synchronous_commit%3Doff", "table": table}}
    feed()
    run(plan(True, sink=sink))
    sql(f"ALTER TABLE {table} ADD durability text DEFAULT current_setting('synchronous_commit')")
    feed()
    run(plan(True, sink=sink))
    assert sql(f"SELECT durability FROM {table} ORDER BY last_time DESC LIMIT 1") == [("local",)]


async def test_transactions_that_wait_for_a_lock_leave_room_for_the_one_that_frees_it(plan):
    freed = []

    def blocked(_):
        if not freed:
            raise psycopg.errors.LockNotAvailable

    with closing(Database(plan().sink.connector.settings, "plant", patient=True)) as database, anyio.fail_after(120):
        async with anyio.create_task_group() as transactions:
            for work in [blocked] * 8 + [freed.append]:
                transactions.start_soon(database.transact, work)
    assert len(freed) == 1


def test_rejected_records_and_metrics_may_go_to_tables_beside_a_file(plan, feed, server, sql, table):
    feed(bad=2)
    others = {name: {"postgres": {"url": server.url, "table": f"{table}_{name}"}} for name in ("rejected", "metrics")}
    run(plan(True, sink={"file": "out.jsonl"}, **others))
    assert sql(f"SELECT count(*) FROM {table}_rejected") == [(2,)]
    assert sql(f"SELECT DISTINCT kind, jsonb_typeof(other::jsonb) FROM {table}_metrics") == [("metrics", "object")]


def test_each_failure_to_connect_is_one_line_without_the_password(folder, feed, server):
    feed()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = server.url.replace(f":{server.port}/", f":{closed.getsockname()[1]}/")
        for url, flag, words, status in [
            (server.url.replace("@", "x@"), "--follow", "refused the connection: password authentication failed", 1),
            (server.url + "x", "--drain", 'database "postgresx" does not exist', 1),
            (nowhere, "--drain", "cannot reach PostgreSQL at 127.0.0.1", 1),
            (server.url.replace("streamkit:", "streamkit:a@"), "--drain", "percent-encoded", 2),
            (server.url.replace("@", "%zz@"), "--drain", "percent-encoded", 2),
        ]:
            sink = {"postgres": {"url": "${URL}", "table": "t"}}
            name = folder.pipeline(name="p", source={"file": "in.jsonl"}, summaries=SHAPE, sink=sink, http=False)
            (line,) = folder.streamkit("run", name, flag, status=status, env={"URL": url}).stderr.splitlines()
            assert words in line and server.password not in line


def test_an_absent_client_is_named(plan, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(UsageError, match=r"pip install 'streamkit-summaries\[postgres\]'"):
        plan()


def test_the_guide_runs_as_it_is_written(folder, server, sql):
    """Grafana's macros are replaced as Grafana does it."""
    macros = {
        r"\$__timeFilter\((\w+)\)": r"\1 BETWEEN '2026-03-01T00:00:00Z' AND '2026-03-02T00:00:00Z'",
        r"\$__timeFrom\(\)": "'2026-03-01T00:00:00Z'",
        r"\$__timeTo\(\)": "'2026-03-02T00:00:00Z'",
        r"\$\{boiler:sqlstring\}": "'boiler-2'",
    }
    said, answers = "", []
    for language, code in FENCED.findall((ROOT / "docs/guides/postgres.md").read_text()):
        if language == "yaml":
            folder.write(code.partition("\n")[0].removeprefix("# "), code)
        elif language == "python":
            subprocess.run([sys.executable, "-c", code], cwd=folder.path, check=True)
        elif language == "sh":
            for command in re.findall(r"^streamkit (.*)", code, re.MULTILINE):
                done = folder.streamkit(*command.split(), env={"DATABASE_URL": server.url})
                said += done.stdout + done.stderr
        elif language == "sql":
            for macro, text in macros.items():
                code = re.sub(macro, text, code)
            answers.append(sql(code))
        else:
            assert code in said
    assert server.password not in said
    _, boilers, band, peaks = answers
    raw = [line for line in folder.lines("readings.jsonl") if line["boiler"] == "boiler-2"]
    assert boilers == [("boiler-1",), ("boiler-2",)]
    highest = max(line["temperature"] for line in raw)
    assert max(row[-1] for row in band) == max(peak for _, key, peak in peaks if key == "boiler-2") == highest
    assert len(peaks) == 2 * 24
