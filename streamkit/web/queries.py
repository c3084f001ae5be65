"""Queries on open summarizers. They run on snapshots and on threads of their own, a few at a time."""

from typing import Any

from starlette.exceptions import HTTPException

from streamkit.api import Query, suggest
from streamkit.output import to_json
from streamkit.web.handling import NOT_RESTORED, Turns, decoded, unavailable
from streamkit.web.monitor import Monitor

_EXAMPLE = '{"key": "a", ...}'


class Queries:
    """Answers `POST /TYPE/NAME` from the open summarizer of the key that the request names."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor, self._turns = monitor, Turns()

    async def answer(self, name: str, body: bytes) -> bytes:
        self._check_summary(name)
        key, request = self._parsed(body)
        async with self._turns.take():
            try:
                query = await self._snapshot(name, key)
                return await self._turns.on_thread(lambda: to_json(query(request)))
            except ValueError as error:
                raise HTTPException(400, str(error)) from error
            except RecursionError as error:  # The request could not be pickled for a worker.
                raise HTTPException(400, f"the query is nested too deeply; expected JSON such as {_EXAMPLE}") from error

    def _check_summary(self, name: str) -> None:
        summaries = self._monitor.pipeline.summaries
        if name not in summaries:
            raise HTTPException(404, f"unknown summary {name!r}; {suggest(name, summaries)}")
        kind = summaries[name].kind
        if not kind.defines("snapshot"):
            raise HTTPException(400, f"{name!r} is of the type {kind.name}, which answers no queries")

    def _parsed(self, body: bytes) -> tuple[str | None, dict[str, Any]]:
        request = decoded(body, dict[str, Any], f"expected JSON such as {_EXAMPLE}")
        key = request.pop("key", None)
        if not isinstance(key, str | None):
            raise HTTPException(400, "keys are text; put the key in quotes")
        if key is not None and self._monitor.pipeline.key is None:
            raise HTTPException(400, "this pipeline has no keys; leave `key` out")
        if key is None and self._monitor.pipeline.key is not None:
            raise HTTPException(400, f"name the key to search, as in {_EXAMPLE}")
        return key, request

    async def _snapshot(self, name: str, key: str | None) -> Query:
        snapshots, restored = [watch.snapshot for watch in self._monitor.watches], self._monitor.restored
        for snapshot in filter(None, snapshots):
            try:
                return await snapshot(name, key)
            except KeyError:
                continue
        if not restored:
            raise unavailable(NOT_RESTORED)
        raise HTTPException(404, "this process holds no open window for that key")
