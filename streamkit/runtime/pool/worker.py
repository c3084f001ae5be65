"""A worker process. Its main thread runs the summarizers, one thread receives requests, and others answer queries."""

import fcntl
import gc
import logging
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any

import numba
from threadpoolctl import threadpool_limits

from streamkit.api import Query, RowColumns, StreamkitError, UnsupportedError, UsageError
from streamkit.engine.executor import LocalExecutor, LocalProxy, Proxy
from streamkit.registry import explained
from streamkit.runtime.pool.wire import Reply, Request, read_recipe
from streamkit.web import logs

_QUERY_THREADS = 2


class Worker:
    """Owns some summarizers, and carries out the requests for them in their order."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._sending = threading.Lock()
        self._requests: SimpleQueue[Request] = SimpleQueue()
        self._proxies: dict[int, Proxy | Exception] = {}
        self._snapshots: dict[int, Query] = {}
        self._recipe = cache(read_recipe)
        self._limited = (0, 0)

    def run(self) -> None:
        threading.Thread(target=self._receive, daemon=True).start()
        while True:
            request = self._requests.get()
            self._limit_threads(request.threads)
            if request.verb == "drop":
                self._drop(*request.arguments)
            elif request.verb == "start":
                self._start(request.target, *request.arguments)
            else:
                self._answer(request, partial(self._do, request))

    def _receive(self) -> None:
        """Always listens, so that the pool can hand work to other workers while this one is busy."""
        queries = ThreadPoolExecutor(_QUERY_THREADS)
        try:
            while True:
                request: Request = pickle.loads(self._connection.recv_bytes())
                if request.verb == "query":
                    queries.submit(self._answer, request, partial(self._snapshots[request.target], *request.arguments))
                else:
                    self._requests.put(request)
        finally:
            os._exit(1)

    def _limit_threads(self, threads: int) -> None:
        state = threads, len(sys.modules)  # An import may have brought another BLAS.
        if state != self._limited:
            self._limited = state
            numba.set_num_threads(threads)
            threadpool_limits(threads, "blas")

    def _start(self, target: int, recipe: bytes) -> None:
        """Nobody waits for a start, so its failure answers the next request."""
        try:
            kind, settings = self._recipe(recipe)
            self._proxies[target] = LocalProxy(kind, settings, kind.start(settings))
        except Exception as error:
            self._proxies[target] = error

    def _drop(self, *targets: int) -> None:
        for target in targets:
            self._proxies.pop(target, None)
            self._snapshots.pop(target, None)

    def _do(self, request: Request) -> Any:
        if request.verb == "restore":
            recipe, *stored = request.arguments
            self._proxies[request.target] = LocalExecutor().restore(*self._recipe(recipe), *stored)
            return None
        proxy = self._proxies[request.target]
        if isinstance(proxy, Exception):
            raise proxy
        if request.verb == "snapshot":
            self._snapshots[request.arguments[0]] = proxy.snapshot()
            return None
        if request.verb == "update":
            rows = proxy.update(*request.arguments) or ()
            return rows if isinstance(rows, RowColumns) else list(map(tuple, rows))  # Plain tuples pickle faster.
        return proxy.ending() if request.verb == "ending" else proxy.pack(*request.arguments)

    def _answer(self, request: Request, work: Callable[[], Any]) -> None:
        try:
            reply = pickle.dumps(Reply(request.number, work(), None), pickle.HIGHEST_PROTOCOL)
        except Exception as error:
            reply = pickle.dumps(Reply(request.number, None, _portable(error, request)))
        with self._sending:
            self._connection.send_bytes(reply)


def _portable(error: Exception, request: Request) -> Exception:
    """An exception that means the same to the caller, and that is sure to survive pickling."""
    known = (MemoryError, UnsupportedError, UsageError, StreamkitError, *[ValueError] * (request.verb == "query"))
    for kind in known:
        if isinstance(error, kind):
            return kind(str(error))
    return StreamkitError(explained(error))


def _die_with_parent() -> None:
    """Only the parent holds the other end of standard input. When that closes, Linux ends this process with SIGIO.

    That needs no GIL, which a plugin may hold for long. On other systems the receiving thread sees the parent go.
    """
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    fcntl.fcntl(0, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(0, fcntl.F_SETFL, fcntl.fcntl(0, fcntl.F_GETFL) | os.O_ASYNC)


def main() -> None:
    for stop in (signal.SIGINT, signal.SIGTERM):  # The parent still needs its workers for the last commit.
        signal.signal(stop, signal.SIG_IGN)
    _die_with_parent()
    gc.set_threshold(100_000)  # Rows are many objects, and hardly ever a cycle.
    logs.set_up()
    logging.getLogger("streamkit.registry").setLevel(logging.ERROR)  # The parent has warned of broken plugins.
    Worker(Connection(int(sys.argv[1]))).run()


if __name__ == "__main__":
    main()
