"""Connections to one database: transactions that are tried again, readiness, and the messages for failures."""

import hashlib
import logging
import re
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from typing import Any, Self, TypeVar

import anyio
import psycopg
from anyio.to_thread import run_sync
from psycopg.conninfo import conninfo_to_dict

from streamkit.api import StreamkitError, TaskLostError, UsageError
from streamkit.connectors.postgres.settings import URL_HELP, PostgresSettings

log = logging.getLogger(__name__)

T = TypeVar("T")
Connection = psycopg.Connection[tuple[Any, ...]]

PATIENCE_SECONDS = 60
"""How long a run that is to end by itself waits for a server that it had reached before."""
_CONNECTIONS = 4
"""The most transactions at a time, however many tasks there are."""
_PING_SECONDS, _SILENT_SECONDS = 2, 15
_DEFAULTS = {
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "4",
    "tcp_user_timeout": "30000",
}
"""With these, a server that vanishes without a word is given up after half a minute, and not after hours."""
_TRANSIENT = ("08", "40", "53", "57", "55P03", "25006", "25P03")
"""The SQLSTATEs of a broken connection, a deadlock, a lack of resources, a shutdown, a timeout and a failover."""
_REFUSAL = re.compile(
    r"authentication failed|no password supplied|does not exist|pg_hba\.conf|permission denied|not permitted to log in"
    r"|certificate|does not support SSL|invalid .*(value|number)"
)
"""The client gives no SQLSTATE for a failure to connect, so one that waiting cannot mend is known by its words."""


class _InterruptedReadError(StreamkitError, TaskLostError):
    """An outage has cut a read short. A command fails with it, and a task that was reading its sink begins again."""


def lock_key(*names: object) -> int:
    """The number of the advisory lock that stands for these names."""
    return int.from_bytes(hashlib.blake2b(repr(("streamkit", *names)).encode(), digest_size=8).digest()) >> 1


class Database:
    """A small pool of connections. A `patient` one waits for its server for ever."""

    def __init__(self, settings: PostgresSettings, pipeline: str, *, patient: bool) -> None:
        assert settings.url
        self.application = f"streamkit {lock_key(settings.table, pipeline):016x} {pipeline}"
        """Names the connections in `pg_stat_activity`."""
        try:
            given = conninfo_to_dict(settings.url.get_secret_value())
        except (psycopg.Error, UnicodeError):  # The client's message would quote the URL.
            raise UsageError(
                f"the url of the sink postgres is malformed, or has an unknown option; {URL_HELP}"
            ) from None
        self._options: dict[str, Any] = {**_DEFAULTS, "application_name": self.application, **given}
        self._options["client_encoding"] = "UTF8"
        if settings.password:
            self._options["password"] = settings.password.get_secret_value().rstrip("\r\n")
        self._name = f"PostgreSQL at {settings.server}" if settings.server else "PostgreSQL"
        self._patient = patient
        self._idle: deque[Connection] = deque()
        self._turns = anyio.CapacityLimiter(_CONNECTIONS)
        self._answered: float | None = None
        self._waiting = 0
        """The number of transactions that have failed, and are being tried again."""
        self._closed = False

    @property
    def ready(self) -> bool:
        return not self._waiting and self._answered is not None and time.monotonic() - self._answered < _SILENT_SECONDS

    def close(self) -> None:
        self._closed = True
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    @asynccontextmanager
    async def watched(self) -> AsyncIterator[Self]:
        """Connects, and then keeps asking the server, so that an outage shows even while nothing is written."""

        async def watch() -> None:
            while True:
                await anyio.sleep(_PING_SECONDS)
                await self._retried(_ping)

        with closing(self):
            await self._retried(_ping)
            async with anyio.create_task_group() as background:
                background.start_soon(watch)
                yield self
                background.cancel_scope.cancel()

    async def transact(self, work: Callable[[Connection], T]) -> T:
        """Calls `work` on a thread, in a transaction. It is called again if it is not known to have been committed."""
        return await self._retried(work, self._turns)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """A transaction on the calling thread, which is not tried again."""
        try:
            with self._transaction() as connection:
                yield connection
        except psycopg.Error as error:
            failure = self._failure(error)
            raise (_InterruptedReadError(str(failure)) if _is_transient(error) else failure) from None

    async def _retried(self, work: Callable[[Connection], T], turns: anyio.CapacityLimiter | None = None) -> T:
        """Each attempt takes a turn of its own, since it may be waiting for what another transaction is to do."""

        def attempt() -> T:
            with self._transaction() as connection:
                return work(connection)

        since, pause = None, 0.05
        try:
            while True:
                try:
                    # A transaction that is abandoned may still commit, which is safe: its task's next owner fences it.
                    result = await run_sync(attempt, abandon_on_cancel=True, limiter=turns)
                except psycopg.Error as error:
                    overdue = self._answered is None or (since and time.monotonic() - since > PATIENCE_SECONDS)
                    if not _is_transient(error) or (overdue and not self._patient):
                        raise self._failure(error) from None
                    if since is None:
                        since, self._waiting = time.monotonic(), self._waiting + 1
                        if self._waiting == 1:
                            log.warning("%s; trying again", self._trouble(error))
                    await anyio.sleep(pause := min(2 * pause, 2))
                else:
                    if since and self._waiting == 1:
                        log.info("%s answers again", self._name)
                    return result
        finally:
            self._waiting -= since is not None

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        try:
            connection = self._idle.popleft()
        except IndexError:
            connection = self._connect()
        try:
            yield connection
            connection.commit()
        except BaseException:
            connection.close()
            raise
        self._answered = time.monotonic()
        self._idle.append(connection)
        if self._closed:
            self.close()

    def _connect(self) -> Connection:
        """Nothing is kept in the session, so a pooler may stand between. With `$1`, a `%` in a name means nothing."""
        connection = psycopg.connect(**self._options, cursor_factory=psycopg.RawCursor, prepare_threshold=None)
        connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
        if (encoding := connection.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
            connection.close()
            raise UsageError(f"{self._name} has the encoding {encoding}, which cannot hold every key; use one in UTF8")
        return connection

    def _trouble(self, error: psycopg.Error) -> str:
        return f"{'cannot reach' if error.sqlstate is None else 'cannot use'} {self._name}: {_cause(error)}"

    def _failure(self, error: psycopg.Error) -> StreamkitError:
        if _is_transient(error):
            return StreamkitError(f"{self._trouble(error)}; check the url, and that the server is running")
        if isinstance(error, psycopg.OperationalError) and error.sqlstate is None:
            return StreamkitError(f"{self._name} refused the connection: {_cause(error)}; check the url and password")
        return StreamkitError(f"{self._name} refused a request: {_cause(error)}")


def _ping(connection: Connection) -> None:
    connection.execute("SELECT")


def _is_transient(error: psycopg.Error) -> bool:
    if error.sqlstate:
        return error.sqlstate.startswith(_TRANSIENT)
    return isinstance(error, psycopg.OperationalError) and not _REFUSAL.search(str(error))


def _cause(error: psycopg.Error) -> str:
    """The heart of the client's message, which has several lines for each address and way that it tried."""
    lines = str(error).splitlines() or [type(error).__name__]
    line = error.diag.message_primary or next(filter(_REFUSAL.search, lines), lines[0])
    return line.rpartition("FATAL:")[2].rpartition(" failed: ")[2].strip()
