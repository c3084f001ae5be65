"""Runs uvicorn as one task among the runtime's own."""

import asyncio
import ipaddress
import logging
import os
import socket
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import anyio
import uvicorn
from anyio.abc import TaskStatus
from starlette.applications import Starlette
from uvicorn.protocols.http.h11_impl import H11Protocol

from streamkit.api import StreamkitError, UsageError
from streamkit.config.http import Http
from streamkit.web.access import Access
from streamkit.web.monitor import Monitor
from streamkit.web.routes import results_application, run_application
from streamkit.web.stores import Store

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 128
_LIFETIME = 120


class _Connection(H11Protocol):
    """A connection that is dropped when it is old, so that clients that stall cannot use up the file descriptors."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.expiry = self.loop.call_later(_LIFETIME, transport.abort)
        held = [c for c in self.connections if isinstance(c, _Connection)]
        for oldest in sorted(held, key=lambda connection: connection.expiry.when())[:-MAX_CONNECTIONS]:
            oldest.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self.expiry.cancel()
        super().connection_lost(exc)


class _Server(uvicorn.Server):
    """A server that its task starts and stops."""

    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """Leaves signals to the runtime, since probes must be answered while it commits for the last time."""
        return nullcontext()

    async def stop(self, listener: socket.socket) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await self.shutdown([listener])


async def serve(monitor: Monitor, http: Http, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
    """Serves a running pipeline."""
    if (listener := _listener(http, "http.listen")) is None:
        task_status.started()
        return
    access, url = _access(listener, http), _url(listener)
    if access.shut:
        log.info("serving only /metrics and the probes at %s; set http.token to serve summaries there too", url)
    else:
        log.info("serving summaries and metrics at %s", url)
    await _run(run_application(monitor, access), listener, task_status.started)


async def serve_results(store: Store, http: Http, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
    """Serves stored results until it is cancelled."""
    listener = _listener(http, "--listen")
    assert listener, "only the default address is given up in silence"
    if (access := _access(listener, http)).shut:
        listener.close()
        raise UsageError("beyond loopback, data is served only with a token; set STREAMKIT_TOKEN")
    log.info("serving the results at %s", _url(listener))
    await _run(results_application(store, access), listener, task_status.started)


def _access(listener: socket.socket, http: Http) -> Access:
    return Access(http.token, ipaddress.ip_address(listener.getsockname()[0]).is_loopback)


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


async def _run(application: Starlette, listener: socket.socket, started: Callable[[], None]) -> None:
    config = uvicorn.Config(
        application,
        http=_Connection,
        ws="none",
        lifespan="off",
        log_config=None,
        log_level=logging.ERROR,  # At a lower level any client could fill the log.
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=MAX_CONNECTIONS,
        limit_connection_max_age=_LIFETIME // 2,
        timeout_graceful_shutdown=1,
    )
    server = _Server(config)
    started()
    with listener:
        try:
            await server.serve([listener])
        finally:
            if server.started:
                with anyio.move_on_after(3, shield=True):
                    await server.stop(listener)


def _listener(http: Http, setting: str) -> socket.socket | None:
    host, port = http.address
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        if http.listen:
            raise StreamkitError(f"{setting}: cannot listen on {http.listen}: {cause}; name another address") from error
        log.warning("serving no HTTP: cannot listen on %s:%d: %s; name another port in http.listen", host, port, cause)
        return None
