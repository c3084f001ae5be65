"""The HTTP routes. Whatever takes time runs on a thread that the stream does not need."""

from collections.abc import AsyncIterator, Collection
from functools import cached_property
from typing import TYPE_CHECKING

from anyio.lowlevel import checkpoint
from prometheus_client import REGISTRY
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, HTMLResponse, JSONResponse, PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route

from streamkit.output import to_json
from streamkit.web import answers
from streamkit.web.access import CHALLENGE, Access
from streamkit.web.monitor import Monitor
from streamkit.web.page.html import assets, served_html
from streamkit.web.queries import Queries
from streamkit.web.stores import RunStore, Store

if TYPE_CHECKING:
    from streamkit.web.page.served import ServedPage

MAX_BODY = 2**20
_JSON = "application/json"
_PRIVATE = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff", "X-Frame-Options": "DENY"}
_CHUNK = 2**16


def run_application(monitor: Monitor, access: Access) -> Starlette:
    """The routes of a running pipeline."""
    data = _Data(RunStore(monitor), access, monitor.pipeline.summaries.keys())
    return _application([*_Run(monitor, access).routes(), *data.routes()])


def results_application(store: Store, access: Access) -> Starlette:
    """The routes of `streamkit serve`."""
    return _application(_Data(store, access, None).routes())


def _application(routes: list[Route]) -> Starlette:
    handlers = {HTTPException: _refusal, ClientDisconnect: _refusal}
    return Starlette(routes=routes, exception_handlers=handlers, max_body_size=MAX_BODY)


async def _refusal(_: Request, error: Exception) -> Response:
    refused = error if isinstance(error, HTTPException) else HTTPException(400)
    return JSONResponse({"error": refused.detail}, refused.status_code, {**_PRIVATE, **(refused.headers or {})})


class _Run:
    """The routes that need a running pipeline: its figures, its probes, and queries on its open summarizers."""

    def __init__(self, monitor: Monitor, access: Access) -> None:
        self._monitor, self._access = monitor, access
        self._queries = Queries(monitor)

    def routes(self) -> list[Route]:
        """Each installed type that answers queries has a route under its name."""
        offers = self._monitor.pipeline.registry.types.by_name
        types = [name for name, offered in offers.items() if any(kind.defines("snapshot") for _, kind in offered)]
        return [
            Route("/metrics", self.metrics),
            Route("/healthz", self.alive),
            Route("/readyz", self.ready),
            *(Route(f"/{name}/{{name:path}}", self.ask, methods=["POST"]) for name in types),
        ]

    async def metrics(self, _: Request) -> Response:
        text = generate_latest(self._monitor.metrics.registry) + generate_latest(REGISTRY)
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def alive(self, _: Request) -> Response:
        hung = any(watch.hung for watch in self._monitor.watches)
        return PlainTextResponse("a step hangs\n", 503) if hung else PlainTextResponse("ok\n")

    async def ready(self, _: Request) -> Response:
        return PlainTextResponse("ok\n") if self._monitor.ready() else PlainTextResponse("not ready\n", 503)

    async def ask(self, request: Request) -> Response:
        self._access.check(request)
        return _private(await self._queries.answer(request.path_params["name"], await request.body()))


class _Data:
    """The page, and the routes that answer from results."""

    def __init__(self, store: Store, access: Access, summaries: Collection[str] | None) -> None:
        self._store, self._access, self._summaries = store, access, summaries

    def routes(self) -> list[Route]:
        return [
            Route("/", self.page),
            Route("/page/status", self.status),
            Route("/page/{name}", self.asset),
            Route("/page/{name}", self.page_data, methods=["POST"]),
            Route("/summaries", self.summaries),
            Route("/query", self.query),
        ]

    @cached_property
    def _page(self) -> "ServedPage":
        """The page's data. Its module is imported late, since most services are never looked at."""
        from streamkit.web.page.served import ServedPage

        return ServedPage(self._store)

    async def page(self, request: Request) -> Response:
        """The page holds no data, so it comes with the 401 too, and then asks for the token."""
        self._access.check_place(request)
        if self._access.knows(request):
            return HTMLResponse(served_html(), headers=_PRIVATE)
        return HTMLResponse(served_html(), 401, _PRIVATE | CHALLENGE)

    async def asset(self, request: Request) -> Response:
        self._access.check_place(request)
        if (path := assets().get(request.path_params["name"])) is None:
            raise HTTPException(404)
        return FileResponse(path, headers={"Cache-Control": "no-cache"})

    async def status(self, request: Request) -> Response:
        self._access.check(request)
        return _private(to_json(self._store.status()))

    async def page_data(self, request: Request) -> Response:
        self._access.check(request)
        return _private(await self._page.answer(request.path_params["name"], await request.body()))

    async def summaries(self, request: Request) -> Response:
        self._access.check(request)
        lines = await answers.summaries(self._store, request.query_params, self._summaries)
        return StreamingResponse(_json_list(lines), headers=_PRIVATE, media_type=_JSON)

    async def query(self, request: Request) -> Response:
        self._access.check(request)
        rows = await answers.query(self._store, request.query_params)
        return StreamingResponse(_json_list(rows), headers=_PRIVATE, media_type=_JSON)


def _private(json: bytes) -> Response:
    return Response(json, headers=_PRIVATE, media_type=_JSON)


async def _json_list(items: list[bytes]) -> AsyncIterator[bytes]:
    """Sends a list in pieces, so that a slow client pins no copy of it, and a fast one does not hog the loop."""
    piece = bytearray(b"[")
    for number, item in enumerate(items):
        piece += b",\n" + item if number else item
        if len(piece) >= _CHUNK:
            yield bytes(piece)
            piece.clear()
            await checkpoint()
    yield bytes(piece + b"]\n")
