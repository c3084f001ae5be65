"""What the routes with user data share: a limit on the requests at work, and the statuses of their failures."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

import anyio
import msgspec
from anyio.to_thread import run_sync
from starlette.exceptions import HTTPException

from streamkit.api import StreamkitError, UsageError
from streamkit.engine.executor import ExecutorLostError

T = TypeVar("T")

AT_ONCE = 2
WAITING = 64
NOT_RESTORED = "queries need an unbounded run whose state is restored"


class Turns:
    """Lets `AT_ONCE` requests work, on threads that the stream does not need, while at most `WAITING` others wait."""

    def __init__(self) -> None:
        self._turns, self._threads = anyio.CapacityLimiter(AT_ONCE), anyio.CapacityLimiter(AT_ONCE)

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        """Waits for a turn. An error of streamkit's during the turn becomes the response."""
        if self._turns.statistics().tasks_waiting >= WAITING:
            raise unavailable("too many queries are waiting")
        try:
            async with self._turns:
                yield
        except ExecutorLostError as error:
            raise unavailable("a worker is starting again") from error
        except StreamkitError as error:
            raise HTTPException(400 if isinstance(error, UsageError) else 500, str(error)) from error

    async def on_thread(self, work: Callable[[], T]) -> T:
        return await run_sync(work, limiter=self._threads)


def unavailable(cause: str) -> HTTPException:
    return HTTPException(503, f"{cause}; try again", {"Retry-After": "1"})


def decoded(body: bytes, shape: type[T], refusal: str) -> T:
    """A request's JSON. If it has not this shape, the response is `refusal` with the cause."""
    try:
        return msgspec.json.decode(body, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise HTTPException(400, f"{refusal} ({error})") from error
