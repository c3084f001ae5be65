"""The one way in which the connector waits for a server: a cluster of brokers, or a schema registry."""

import logging
import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

from streamkit.api import StreamkitError
from streamkit.connectors.kafka.wire.errors import UnavailableError

T = TypeVar("T")
log = logging.getLogger(__name__)

FIRST_PAUSE_SECONDS = 0.05
GRACE_SECONDS = 3
"""Leaders move and coordinators load all the time. An outage that ends sooner than this is not logged."""


class MisconfiguredError(UnavailableError):
    """The server cannot serve until its operator changes a setting or starts more brokers."""


class Server:
    """Whether a server is available. An outage is logged once when it begins, and once when it ends.

    Unless the run is `patient`, as a service is, a server that has never answered is taken for a wrong address.
    """

    def __init__(self, name: str, *, patient: bool) -> None:
        self.name, self._patient = name, patient
        self.answered = False
        self.failing: set[object] = set()
        """The calls that are being tried again."""
        self._logged = False

    async def retry(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Calls `attempt` until it no longer raises `UnavailableError`."""
        caller, began, pause = object(), anyio.current_time(), FIRST_PAUSE_SECONDS
        try:
            while True:
                try:
                    result = await attempt()
                except UnavailableError as error:
                    self.failing.add(caller)
                    if anyio.current_time() - began > GRACE_SECONDS:
                        self._report(error)
                    await anyio.sleep(pause * random.uniform(0.7, 1))
                    pause = min(2 * pause, 1)
                else:
                    break
        finally:
            self.failing.discard(caller)
        self.answered = True
        if self._logged and not self.failing:
            log.info("%s is in reach again", self.name)
            self._logged = False
        return result

    def _report(self, error: UnavailableError) -> None:
        misconfigured = isinstance(error, MisconfiguredError)
        text = f"cannot {'use' if misconfigured else 'reach'} {self.name}: {error}"
        if not self.answered:
            text += "; check the address, and that the server is running"
        if not self._patient and (misconfigured or not self.answered):
            raise StreamkitError(text)
        if not self._logged:
            log.warning("%s. Retrying.", text)
        self._logged = True
