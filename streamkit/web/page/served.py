"""Answers the page's requests from a store of results."""

import hashlib
import math
import time
from typing import Annotated

import anyio
import msgspec
from anyio.to_thread import run_sync
from starlette.exceptions import HTTPException

from streamkit.api.times import EARLIEST, LATEST
from streamkit.output import to_json
from streamkit.results.reader import ResultReader, Selection
from streamkit.web.handling import decoded
from streamkit.web.page.catalog import Series, catalog, series_in
from streamkit.web.page.outline import outline
from streamkit.web.page.timeline import timeline
from streamkit.web.page.windows import WINDOWS_IN_A_TREND, Windows, last_before
from streamkit.web.stores import Store

_REFUSAL = "the page's request is not understood"
_CATALOG_SHARE = 0.1
"""The largest share of time that is spent on listing the series, however many pages are open."""
_Milliseconds = Annotated[int, msgspec.Meta(ge=EARLIEST // 10**6, le=LATEST // 10**6)]


class _Request(msgspec.Struct):
    """A series and a span of time. A window is named by its `id` or its `number`, and is otherwise the span's last."""

    series: Series
    start: _Milliseconds | None = None
    end: _Milliseconds | None = None
    id: str | None = None
    number: int | None = None

    @property
    def span(self) -> Selection:
        start, end = (None if edge is None else edge * 10**6 for edge in (self.start, self.end))
        return Selection(start=start, end=end)


class ServedPage:
    """The page's data, as JSON."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._listing = anyio.Lock()
        self._catalog, self._version, self._due = b"", "", -math.inf

    async def answer(self, name: str, body: bytes) -> bytes:
        match name:
            case "catalog":
                return await self._catalog_unless(decoded(body, str, _REFUSAL))
            case "timeline":
                request = decoded(body, _Request, _REFUSAL)
                selection = request.series.selection(request.span.start, request.span.end)
                return await self._store.known(selection, lambda reader: self._timeline(reader, request))
            case "window":
                request = decoded(body, _Request, _REFUSAL)
                return await self._store.known(request.series.selection(), lambda reader: self._window(reader, request))
            case "outline":
                return await run_sync(outline)
        raise HTTPException(404)

    async def _catalog_unless(self, version: str) -> bytes:
        """The catalog with its version, or null if the page already has that version."""
        async with self._listing:
            if (began := time.monotonic()) >= self._due:
                held = await self._store.open_series()

                def listed(reader: ResultReader) -> bytes:
                    own = set(map(Series._make, held))
                    return to_json(catalog({*series_in(reader.heads()), *own}, self._store.registry, own))

                self._catalog = await self._store.written(Selection(), listed)
                self._version = hashlib.blake2b(self._catalog, digest_size=8).hexdigest()
                self._due = began + (time.monotonic() - began) / _CATALOG_SHARE
        return (
            b"null" if version == self._version else b'{"version":"%b",%b' % (self._version.encode(), self._catalog[1:])
        )

    def _timeline(self, reader: ResultReader, request: _Request) -> bytes:
        windows = Windows(reader, self._store.registry)
        tables = list(windows.reader_of([windows.of.get(request.series, range(0))]).tables())
        return to_json(timeline(tables, self._store.registry, request.span) if tables else {})

    def _window(self, reader: ResultReader, request: _Request) -> bytes:
        windows = Windows(reader, self._store.registry)
        if not (numbers := windows.of.get(request.series)):
            return b"null"
        ids, (starts, _) = windows.ids(numbers), windows.spans(numbers)
        last = last_before(starts, request.span.end)
        if request.id in ids:
            place = ids.index(request.id)
        else:
            place = last if request.number is None else min(max(request.number, 0), len(ids) - 1)
        (records,) = windows.read([numbers[place : place + 1]]).values()
        trend = None
        if windows.has_trend(records):
            trend = windows.trend(list(windows.read([numbers[: last + 2][-WINDOWS_IN_A_TREND:]]).values()))
        return to_json({"count": len(ids), "number": place, "window": windows.described(records), "trend": trend})
