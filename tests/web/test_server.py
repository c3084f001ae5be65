"""The routes, their guards, and clients that behave badly."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import anyio
import pytest

from streamkit.api import StreamkitError, UsageError
from streamkit.engine.executor import ExecutorLostError
from streamkit.engine.output import Output
from streamkit.web import handling
from streamkit.web.monitor import Monitor
from streamkit.web.routes import MAX_BODY
from streamkit.web.server import MAX_CONNECTIONS
from streamkit.web.server import serve as serve_http
from tests.folder import eventually
from tests.web.serving import NEAR, SHAPE, pipeline_in, records, summary

BOTH = {"shape": SHAPE, "near": NEAR}
QUERY = {"key": "a", "point": [1, 2], "k": 1}
DATA = dict.fromkeys(["/", "/summaries", "/query", "/page/status"]) | {"/neighbors/shape": QUERY}
DATA |= {f"/page/{name}": [] for name in ("catalog", "timeline", "window", "outline")}


def statuses(client, **headers):
    return {client(path, body, **headers).status for path, body in DATA.items()}


def answering(query):
    async def snapshot(name, key):
        return {"a": query}[key]

    return snapshot


def test_probes_follow_readiness_and_a_hung_step(serve, monkeypatch):
    monitor, client = serve()
    assert (client("/healthz").status, client("/readyz").status, client.figure("ready")) == (200, 503, 0)
    monitor.ready = lambda: True
    assert (client("/readyz").status, client.figure("ready")) == (200, 1)
    with monitor.task(0) as watch:
        with watch.working():
            assert client("/healthz").status == 200
            monkeypatch.setattr("streamkit.web.monitor.HUNG_AFTER", 0)
            assert client("/healthz").status == 503
        assert client("/healthz").status == 200


def test_summaries_come_from_the_sink_and_are_filtered(serve, folder, monkeypatch):
    _, client = serve(summaries=BOTH)
    lines = [summary("a"), summary("b* & ü"), summary("a", 1, summary="near"), summary("bb & ü")]
    folder.jsonl("out.jsonl", [summary("a", final=False), *lines])
    assert client("/summaries").json() == lines
    assert client("/summaries?key=a").json() == [lines[0], lines[2]]
    assert client("/summaries?summary=shape&key=b*+%26+%C3%BC").json() == [lines[1]]
    assert client("/summaries?keys=a").status == 400
    assert client("/summaries?summary=shpe").json() == {"error": "unknown summary 'shpe'; did you mean 'shape'?"}
    monkeypatch.setattr("streamkit.web.answers.MOST_BYTES", 1)
    assert client("/summaries").json() == lines[-1:]


def test_a_sink_that_cannot_be_read_leaves_the_open_results(serve):
    async def unwritten(wanted):
        return records([summary("a", final=False)]) if wanted("shape", "a", None) else []

    monitor, client = serve(sink={"file": "-"})
    with monitor.task(0) as watch:
        watch.snapshot, watch.unwritten = answering(None), unwritten
        assert client("/summaries").json() == [summary("a", final=False)]
        assert client("/page/catalog", "").json()["series"] == [["a", None, "shape", "plant", "summary", "max-error"]]
        assert "standard output" in client("/page/status").json()["unreadable"]
        assert client("/query").status == 400


def test_a_token_guards_every_data_route_under_any_host_name(serve, folder):
    _, client = serve({"token": "open-sesame\n"})
    folder.jsonl("out.jsonl", [summary("private")])
    for wrong in ("", "Bearer", "Bearer open", "Basic open-sesame", "Bearer sésame"):
        assert statuses(client, Authorization=wrong) == {401}
    assert "private" not in client("/").text
    assert client("/summaries?token=open-sesame").headers["www-authenticate"] == "Bearer"
    assert len(client("/summaries", Authorization="bearer open-sesame", Host="plant.example").json()) == 1
    assert client("/metrics").status == client("/healthz").status == 200


def test_without_a_token_only_loopback_names_get_data(serve):
    _, client = serve()
    for host in ("localhost", "LOCALHOST:80", "127.0.0.1:1", "[::1]", "[::1]:9464"):
        assert client("/summaries", Host=host).status == 200
    for host in ("plant.example", "localhost.plant.example", "127.0.0.1.plant.example:80", "10.0.0.1", ""):
        assert statuses(client, Host=host) == {403}
        assert client("/metrics", Host=host).status == 200


def test_beyond_loopback_data_needs_a_token(serve):
    _, client = serve({"listen": "0.0.0.0:0"})
    assert statuses(client) == {403}
    assert "http.token" in client("/summaries").json()["error"]
    assert [client(path).status for path in ("/metrics", "/healthz", "/page/app.js")] == [200, 200, 403]


def test_only_the_pages_own_scripts_are_served(serve):
    _, client = serve()
    assert [client(f"/page/{name}").status for name in ("app.js", "page.html", "..%2Fhtml.py")] == [200, 404, 404]


async def test_a_taken_port_is_an_error_only_if_it_was_named(folder, monkeypatch, caplog):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        monkeypatch.setattr("streamkit.config.http.DEFAULT_LISTEN", address)
        assert not Monitor(pipeline_in(folder, http=False)).http
        assert not Monitor(pipeline_in(folder), live=False).http
        assert not caplog.records
        await serve_http(monitor := Monitor(pipeline_in(folder)), monitor.http)
        assert [record.levelname for record in caplog.records if address in record.message] == ["WARNING"]
        with pytest.raises(StreamkitError, match=f"{address}: Address already in use"):
            await serve_http(monitor := Monitor(pipeline_in(folder, http={"listen": address})), monitor.http)


@pytest.mark.parametrize(
    ("given", "address"), [(80, ("127.0.0.1", 80)), ("[::1]:1", ("::1", 1)), ("a.b:2", ("a.b", 2))]
)
def test_addresses(folder, given, address):
    assert pipeline_in(folder, http={"listen": given}).http.address == address


@pytest.mark.parametrize(
    ("http", "cause"),
    [({"listen": listen}, "host:port") for listen in (":9464", "localhost", "a:70000", "http://a:1", True)]
    + [({"token": " "}, "empty"), ({"token": "hünter2"}, "ASCII")],
)
def test_bad_settings(folder, http, cause):
    with pytest.raises(UsageError, match=cause) as caught:
        pipeline_in(folder, http=http)
    assert "nter2" not in str(caught.value)


def test_queries_find_their_task_and_bad_ones_say_why(serve):
    monitor, client = serve(summaries=BOTH)

    def refusal(body, name="near"):
        reply = client(f"/neighbors/{name}", body)
        return f"{reply.status} {reply.json()['error']}"

    def lost(request):
        raise ExecutorLostError

    async def elsewhere(name, key):
        raise KeyError(key)

    assert refusal(QUERY).startswith("503")  # still starting
    monitor.ready = lambda: True
    assert refusal(QUERY).startswith("404")  # a standby
    with monitor.task(0) as first, monitor.task(1) as second:
        first.snapshot = elsewhere
        assert refusal(QUERY).startswith("503")
        second.snapshot = answering(lambda request: {"asked": request})
        assert client("/neighbors/near", QUERY).json() == {"asked": {"point": [1, 2], "k": 1}}
        assert refusal(QUERY | {"key": "b"}).startswith("404")
        assert refusal(QUERY, "naer") == "404 unknown summary 'naer'; did you mean 'near'?"
        assert "400 'shape' is of the type max-error" in refusal(QUERY, "shape")
        for body in (b"", b"[]", b'{"key": "\xff"}', b'{"a":' * 100_000, {"point": [1]}, QUERY | {"key": 7}):
            assert refusal(body).startswith("400")
        assert client("/neighbors/near", b"", **{"Content-Length": str(MAX_BODY + 1)}).status == 413
        second.snapshot = answering(lost)
        assert refusal(QUERY).startswith("503")


def test_slow_queries_hold_up_nothing_else_and_their_queue_is_bounded(serve, monkeypatch):
    monkeypatch.setattr(handling, "WAITING", 3)
    monitor, client = serve(summaries=BOTH)
    running, release = [], threading.Event()
    with monitor.task(0) as watch, ThreadPoolExecutor(6) as clients:
        watch.snapshot = answering(lambda request: running.append(1) or {"done": release.wait(120)})
        replies = [clients.submit(client, "/neighbors/near", QUERY) for _ in range(handling.AT_ONCE + 3 + 1)]
        eventually(lambda: any(reply.done() for reply in replies) and len(running) == handling.AT_ONCE)
        anyio.run(watch.committed, [Output(records([summary()]), records=10)], 0.1)
        assert (client.figure("records_total"), client("/summaries").status) == (10, 200)
        release.set()
        assert sorted(reply.result().status for reply in replies) == [200] * 5 + [503]


def test_stalled_clients_are_shed_and_block_neither_commits_nor_probes(serve, folder):
    monitor, client = serve(summaries=BOTH)
    with monitor.task(0) as watch, ExitStack() as stack:
        folder.jsonl("out.jsonl", [summary(str(key), result={"padding": "x" * 100_000}) for key in range(150)])
        stalled = [
            stack.enter_context(socket.create_connection(("127.0.0.1", client.port), 60))
            for _ in range(MAX_CONNECTIONS + 10)
        ]
        stalled[-1].sendall(b"GET /summaries HTTP/1.1\r\nHost: localhost\r\n\r\n")
        stalled[-2].sendall(b"POST /neighbors/near HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{")
        assert stalled[-1].recv(12) == b"HTTP/1.1 200"
        assert stalled[0].recv(1) == b""
        watch.count([Output(records([summary("new")]))])
        assert (client("/healthz").status, len(client("/summaries?key=7").json())) == (200, 1)
