"""The pool's end of one worker: it sends requests, and turns replies into futures."""

import itertools
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from collections import deque
from concurrent.futures import Future
from typing import Any

from streamkit.engine.executor import ExecutorLostError
from streamkit.runtime.pool.wire import Reply, Request, Verb
from streamkit.web import logs

_WORKER = "streamkit.runtime.pool.worker"
_STANDARD_ERROR = 2
_LEAK_WARNING = "ignore:resource_tracker:UserWarning"
"""A killed worker leaves numba's semaphore behind. Newer Pythons remove it, but would say so amid the JSON log."""


class WorkerConnection:
    """A worker process, and the socket to it. Any thread may use it."""

    def __init__(self, cores: int) -> None:
        from multiprocessing.connection import Connection  # Most runs have no worker, and start sooner without it.

        self.summarizers: set[int] = set()
        self.threads = cores
        """The worker's share of the cores, as of its last request."""
        self.lost: str | None = None
        """How the worker ended, once it has."""
        self._numbers = itertools.count()
        self._waiting: dict[int, Future[Any]] = {}
        self._dropped: deque[int] = deque()
        self._sending = threading.Lock()
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-W", _LEAK_WARNING, "-m", _WORKER, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stdout=_STANDARD_ERROR,  # What a plugin prints must not mix with the results.
                pass_fds=[theirs.fileno()],
                process_group=0,  # This keeps it out of the reach of Ctrl-C.
                env=os.environ
                | logs.environment()
                | {"NUMBA_NUM_THREADS": str(cores), "PYTHONPATH": os.pathsep.join(sys.path)},
            )
        self._connection = Connection(ours.detach())
        self._receiver = threading.Thread(target=self._receive, name="pool replies", daemon=True)
        self._receiver.start()

    @property
    def busy(self) -> bool:
        return bool(self._waiting)

    def new_target(self) -> int:
        return next(self._numbers)

    def ask(self, verb: Verb, target: int, *arguments: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._send(verb, target, arguments, future)
        return future

    def tell(self, verb: Verb, target: int, *arguments: Any) -> None:
        self._send(verb, target, arguments, None)

    def drop(self, target: int) -> None:
        """Frees a summarizer or snapshot with the next request. Takes no lock, since the garbage collector calls it."""
        self.summarizers.discard(target)
        self._dropped.append(target)

    def stop(self) -> None:
        """A worker has nothing to save, and a step that was abandoned may keep it busy for long."""
        self._process.kill()
        self._receiver.join()

    def _send(self, verb: Verb, target: int, arguments: tuple[Any, ...], future: Future[Any] | None) -> None:
        request = Request(next(self._numbers), verb, target, arguments, self.threads)
        messages = [pickle.dumps(request, pickle.HIGHEST_PROTOCOL)]
        with self._sending:
            if self.lost:
                raise ExecutorLostError(self.lost)
            if future:
                self._waiting[request.number] = future
            if dropped := tuple(self._dropped.popleft() for _ in range(len(self._dropped))):
                messages.insert(0, pickle.dumps(request._replace(verb="drop", arguments=dropped)))
            try:
                for message in messages:
                    self._connection.send_bytes(message)
            except OSError:
                self._process.kill()  # The receiving thread then fails this request with all the others.

    def _receive(self) -> None:
        try:
            while True:
                reply: Reply = pickle.loads(self._connection.recv_bytes())
                future = self._waiting.pop(reply.number)
                if reply.failure:
                    future.set_exception(reply.failure)
                else:
                    future.set_result(reply.value)
        except (EOFError, OSError):
            pass
        finally:
            self._fail_requests()

    def _fail_requests(self) -> None:
        self._process.kill()
        self._process.communicate()
        status = self._process.returncode
        how = f"exited with status {status}" if status >= 0 else f"was ended by a signal ({signal.strsignal(-status)})"
        with self._sending:
            self.lost = f"a worker of the process pool {how}"
            self._connection.close()
            while self._waiting:
                self._waiting.popitem()[1].set_exception(ExecutorLostError(self.lost))
