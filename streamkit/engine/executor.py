"""Where summarizers live. The engine holds proxies, so that a type may run here or in another process."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from streamkit.api import Chunk, Query, Records, Row, RowColumns, Settings, StreamkitError, Summarizer, Summary
from streamkit.codec import seal, unseal
from streamkit.contracts import validated_row_columns, validated_rows, validated_state, validated_summary
from streamkit.registry import Kind, explained

_FEWEST_IN_COLUMNS = 16
"""Fewer rows than this are written sooner as dicts."""


class ExecutorLostError(Exception):
    """An executor lost its summarizers. Nothing since the last commit counts: discard the engine and begin again."""


class PluginError(StreamkitError):
    """An exception in a plugin, with a message that names the plugin and the key."""


def plugin_error(error: Exception, summary: str, kind: Kind, keys: list[str | None]) -> Exception:
    """What to raise in place of an exception that came out of a summary's type while it worked on these keys."""
    if isinstance(error, ExecutorLostError | PluginError | MemoryError):
        return error
    named = ", ".join(map(repr, keys[:3])) + (" and others" if len(keys) > 3 else "")
    on_key = "" if keys == [None] else f" for the key{'s' * (len(keys) > 1)} {named}"
    plugin = f"the type {kind.name} of {kind.package}"
    return PluginError(f"{plugin} failed in the summary {summary!r}{on_key}: {explained(error)}")


class Place(NamedTuple):
    """What a summarizer is for."""

    summary: str
    key: str | None
    window: dict[str, Any] | None
    field: str | None = None


class Packed(NamedTuple):
    """A summarizer's sealed state."""

    state: bytes
    chunks: dict[str, bytes | None]
    """Every chunk that `state` names: its sealed content, or `None` if the caller has it already."""
    restarts: int
    """The ladder's restarts since the summarizer was started or restored."""


class Ending(NamedTuple):
    """What a summarizer has to say if its stream ends here."""

    summary: Summary | None
    """`None` for a type that writes only rows."""
    rows: list[Row]
    restarts: int


@dataclass(frozen=True, slots=True)
class PromisedRows:
    """Rows that another process may still be making."""

    wait: Callable[[], list[Row] | RowColumns]

    def __iter__(self) -> Iterator[Row]:
        return iter(self.wait())


def awaited(rows: Iterable[Row]) -> list[Row] | RowColumns:
    """The rows that a proxy's `update` gave. Those in columns stay so."""
    if isinstance(rows, PromisedRows):
        return rows.wait()
    return rows if isinstance(rows, RowColumns) else list(rows)


class Proxy(Protocol):
    """Stands for one summarizer, wherever it runs."""

    def update(self, records: Records) -> Iterable[Row] | None:
        """The engine updates other summarizers before it awaits the rows, so that workers can run side by side."""

    def ending(self) -> Ending: ...

    def pack(self, stored: Container[str]) -> Packed:
        """`stored` names the chunks that need not be sealed again."""

    def snapshot(self) -> Query: ...

    def close(self) -> None:
        """Frees the summarizer. Rows that `update` promised must still arrive."""


class Executor(Protocol):
    """Makes summarizers. One with the attribute `in_bulk = False` gets all records, even of a type that needs none."""

    def start(self, kind: Kind, settings: Settings, place: Place) -> Proxy: ...

    def restore(self, kind: Kind, settings: Settings, version: int, state: bytes, chunks: Mapping[str, bytes]) -> Proxy:
        """Raises `UsageError` if the installed plugin cannot read the state."""


class LocalProxy:
    """A summarizer in this process, whose answers are held against the plugin API."""

    __slots__ = ("_kind", "_settings", "_summarizer")

    def __init__(self, kind: Kind, settings: Settings, summarizer: Summarizer[Any]) -> None:
        self._kind = kind
        self._settings = settings
        self._summarizer = summarizer

    def update(self, records: Records) -> list[Row] | RowColumns | None:
        rows = self._summarizer.update(records)
        if isinstance(rows, RowColumns):
            return rows if len(validated_row_columns(rows)) >= _FEWEST_IN_COLUMNS else list(rows)
        return None if rows is None else validated_rows(rows)

    def ending(self) -> Ending:
        summarizer = self._summarizer
        summary = (
            validated_summary(summarizer.summary()) if self._kind.declared.writes_summaries(self._settings) else None
        )
        return Ending(summary, validated_rows(summarizer.open_rows()), summarizer.restarts)

    def pack(self, stored: Container[str]) -> Packed:
        chunks: dict[str, bytes | None] = {}

        def set_aside(chunk: Chunk) -> None:
            chunks[chunk.name] = None if chunk.name in stored else seal(chunk.content)

        return Packed(seal(validated_state(self._summarizer.dump()), set_aside), chunks, self._summarizer.restarts)

    def snapshot(self) -> Query:
        return self._summarizer.snapshot()

    def close(self) -> None:
        """The garbage collector does it."""


class LocalExecutor:
    """Runs every type in this process."""

    def start(self, kind: Kind, settings: Settings, place: Place) -> Proxy:
        return LocalProxy(kind, settings, kind.start(settings))

    def restore(self, kind: Kind, settings: Settings, version: int, state: bytes, chunks: Mapping[str, bytes]) -> Proxy:
        return LocalProxy(kind, settings, kind.restore(settings, unseal(state, chunks.__getitem__), version))
