"""Hands the buffered records of one summary's windows to its type, and collects the results."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamkit.api import Columns, ManySeries, OutputRecord, Query, Records, Row, RowColumns, Settings, Summaries
from streamkit.codec import seal, unseal
from streamkit.engine import kernels
from streamkit.engine.changelog import Changes
from streamkit.engine.columns import Integers, Mask, alike, matrix_of, offsets_of
from streamkit.engine.executor import Executor, Place, Proxy, awaited, plugin_error
from streamkit.engine.layout import SUMMARIZER
from streamkit.engine.plan import EnginePlan
from streamkit.engine.series import SeriesState
from streamkit.engine.tables import Table
from streamkit.engine.window_state import WindowState
from streamkit.output import RecordBuilder
from streamkit.output.columnar import ranges
from streamkit.registry import Kind

_POLICY = np.dtype([("block", "i8"), ("span", "i8"), ("prompt", "?"), ("shown", "?"), ("bulk", "?"), ("cut", "?")])
"""A variant's `Buffering`. With `bulk` the type finishes many series at once, and with `cut` the engine cuts blocks."""


@dataclass(slots=True)
class _Running:
    """A summarizer, and what is stored of it."""

    proxy: Proxy
    restarts: int = 0
    """The ladder's restarts that have been counted."""
    chunks: dict[str, int] = field(default_factory=dict)
    """The size of each stored chunk."""


class Collector:
    """Gathers the results of a list of windows in any order, and remembers which window gave each."""

    def __init__(self) -> None:
        self.results: list[OutputRecord] = []
        self.origins: list[int] = []

    def add(self, index: int, results: list[OutputRecord]) -> None:
        self.results += results
        self.origins += [index] * len(results)


class Summarizers:
    """The summarizers of one summary. A window gets one only when it has filled a block, or its type must have one."""

    def __init__(
        self,
        name: str,
        kind: Kind,
        plan: EnginePlan,
        state: tuple[SeriesState, WindowState],
        executor: Executor,
        builder: RecordBuilder,
    ) -> None:
        self._name, self._kind, self._executor, self._builder = name, kind, executor, builder
        self._series, self._windows = state
        self._describe = lru_cache(1024)(plan.windows.describe)
        self._running: dict[int, _Running] = {}
        self._policies = np.empty(0, _POLICY)
        self._promised: list[tuple[int, Iterable[Row]]] = []
        self._unstored: set[int] = set()
        self._obsolete: list[tuple[int, str]] = []
        self.table = Table(SUMMARIZER)
        self.chunk_bytes = 0
        self.restarts = 0
        """The restarts of ladders that no output has had yet."""

    @property
    def policies(self) -> NDArray[Any]:
        """How each variant of the settings is buffered."""
        if len(self._policies) < len(self._series.variants):
            bulk = self._kind.defines("summarize_many") and getattr(self._executor, "in_bulk", True)
            policies = [variant.buffering for variant in self._series.variants]
            self._policies = np.array(
                [(p.records, p.span or 0, p.prompt, p.open_results, bulk, bulk and p.independent) for p in policies],
                _POLICY,
            )
        return self._policies

    @property
    def row_items(self) -> int:
        """The most items that one record's row lists, under any of the settings."""
        return max(variant.buffering.row_items for variant in self._series.variants)

    def policy_of(self, rows: Integers) -> NDArray[Any]:
        return self.policies.take(self._variants(rows))

    def feed(self, row: int, columns: Columns) -> None:
        """Gives a window's buffer and then these records to its summarizer. The type must be one that has no rows."""
        rows = np.array([row])
        if row not in self._running or self._windows.table["buffered"][row]:
            self._promised += [(row, promise) for _, promise in self._update(rows)]
        with self._plugin_errors(rows):
            records = Records(int(self._windows.table["handed"][row]), self._for_type(columns))
            self._promised.append((row, self._running[row].proxy.update(records) or ()))
        self._windows.table["handed"][row] += len(records)
        self._windows.table.dirty[row] = True
        self._unstored.add(row)

    def await_fed(self) -> None:
        """Waits for the workers that `feed` gave records to, so that their failures show."""
        promised, self._promised = self._promised, []
        for row, promise in promised:
            with self._plugin_errors(np.array([row])):
                awaited(promise)

    def hand_over(self, rows: Integers, found: Collector) -> None:
        """Gives the type what these windows have ready, and collects the rows that this completes."""
        cut = self.policy_of(rows)["cut"] & ~self._windows.table["started"][rows]
        self._finish_blocks(rows, np.flatnonzero(cut), found, tail=None)
        self._collect_rows(rows, np.flatnonzero(~cut), found)

    def finish(self, rows: Integers, found: Collector, *, final: bool, peek: bool = False) -> None:
        """Collects all that these windows have to say. With `peek` nothing changes that a commit would have to hold."""
        policy, ready = self.policy_of(rows), self._windows.ready(rows)
        young = ~self._windows.table["started"][rows]
        cut = young & policy["cut"]
        bulk = young & ~cut & policy["bulk"] & (ready > 0) & (ready < policy["block"])
        self._finish_blocks(rows, np.flatnonzero(cut), found, tail=final)
        self._finish_in_bulk(rows, np.flatnonzero(bulk), found, final)
        if len(single := np.flatnonzero(~(cut | bulk))) and not peek:
            self._collect_rows(rows, single, found)
        windows = self._windows.table.rows[rows[single]]
        for index, place, part, window in zip(single.tolist(), *self._places(rows[single]), windows, strict=True):
            row, count = rows.item(index), int(window["handed"])
            with self._plugin_errors(rows[index : index + 1]):
                running, earlier, count = self._view(row) if peek else (self._running[row], [], count)
                summary, open_rows, restarts = running.proxy.ending()
                at = self._name, place.key, place.field, place.window, part, final
                found.add(index, self._builder.rows(*at, [*earlier, *open_rows]))
                if summary is not None:
                    missing = int(window["missing"])
                    found.add(index, [self._builder.summary(*at, self._settings(row), summary, count, missing)])
            self._count_restarts(running, restarts)

    def close(self, rows: Integers) -> None:
        """Frees these windows, with their summarizers."""
        started = rows[self._windows.table["started"][rows]]
        for row in started.tolist():
            running = self._running.pop(row)
            running.proxy.close()
            self._forget_chunks(row, running, list(running.chunks))
            self._unstored.discard(row)
        stored = started[started < self.table.top]
        self.table.free(stored[self.table.live[stored]])
        self._windows.remove(rows)

    def snapshot(self, row: int) -> Query:
        return self._view(row)[0].proxy.snapshot()

    def store(self, prefix: str, changes: Changes) -> None:
        """Puts the state of each summarizer that has changed into `table`, and its new chunks into `changes`."""
        rows, self._unstored = np.array(sorted(self._unstored), np.int64), set()
        states, written = [], {}
        for row in rows.tolist():
            running = self._running[row]
            with self._plugin_errors(np.array([row])):
                state, chunks, restarts = running.proxy.pack(frozenset(running.chunks))
            self._count_restarts(running, restarts)
            self._forget_chunks(row, running, list(running.chunks.keys() - chunks.keys()))
            for chunk, content in chunks.items():
                if content is not None:
                    written[_chunk_entry(prefix, row, chunk)], running.chunks[chunk] = content, len(content)
                    self.chunk_bytes += len(content)
            states.append(seal([state, list(chunks)]))
        changes |= dict.fromkeys(_chunk_entry(prefix, *chunk) for chunk in self._obsolete) | written
        self._obsolete = []
        self.table.occupy(np.setdiff1d(rows, self.table.numbers(), assume_unique=True))
        self.table["version"][rows] = self._kind.declared.state_version
        self.table.put(rows, {"state": np.fromiter(states, object, len(states))})

    def restore_all(self, prefix: str, stored: Mapping[str, bytes]) -> None:
        """Restores the summarizers whose state `table` has."""
        for row in self.table.numbers().tolist():
            version, (state, names) = int(self.table["version"][row]), unseal(self.table.columns["state"][row])
            chunks = {chunk: stored[_chunk_entry(prefix, row, chunk)] for chunk in names}
            self.restore(row, version, state, chunks)
            if version == self._kind.declared.state_version:
                self._unstored.remove(row)
                self._running[row].chunks = {chunk: len(content) for chunk, content in chunks.items()}
                self.chunk_bytes += sum(map(len, chunks.values()))
            else:  # A migration may give a chunk's name another content, so all are written anew.
                self._obsolete += [(row, chunk) for chunk in chunks]

    def restore(self, row: int, version: int, state: bytes, chunks: Mapping[str, bytes]) -> None:
        """Gives a window the summarizer that this state describes. The next commit stores it whole."""
        self._running[row] = _Running(self._executor.restore(self._kind, self._settings(row), version, state, chunks))
        self._windows.table["started"][row] = True
        self._unstored.add(row)

    def _update(self, rows: Integers) -> list[tuple[int, Iterable[Row]]]:
        """Empties these windows' buffers into their summarizers. Gives the promised rows, by the window's index."""
        table, promised = self._windows.table, []
        new = rows[~table["started"][rows]]
        for row, place in zip(new.tolist(), self._places(new)[0], strict=True):
            with self._plugin_errors(np.array([row])):
                self._running[row] = _Running(self._executor.start(self._kind, self._settings(row), place))
        table["started"][new] = True
        columns, offsets = self._windows.read(rows)
        runs = zip(rows.tolist(), table["handed"][rows].tolist(), offsets.tolist(), offsets[1:].tolist(), strict=False)
        for index, (row, first, start, stop) in enumerate(runs):
            if start < stop:
                records = Records(first, self._for_type({name: each[start:stop] for name, each in columns.items()}))
                try:
                    promise = self._running[row].proxy.update(records)
                except Exception as error:
                    raise self._error(error, rows[index : index + 1]) from error
                if promise is not None:
                    promised.append((index, promise))
        self._windows.consume(rows, np.diff(offsets))
        self._unstored.update(rows.tolist())
        return promised

    def _collect_rows(self, rows: Integers, chosen: Integers, found: Collector) -> None:
        completed = []
        for index, promise in self._update(rows[chosen]) if len(chosen) else ():
            try:
                completed += [(chosen.item(index), listed)] if (listed := awaited(promise)) else []
            except Exception as error:
                raise self._error(error, rows[chosen[index : index + 1]]) from error
        self._add_rows(rows, completed, found, True)

    def _add_rows(
        self, rows: Integers, given: Sequence[tuple[int, list[Row] | RowColumns]], found: Collector, final: bool
    ) -> None:
        if given:
            rows = rows[[index for index, _ in given]]
            self._windows.table["news"][rows] |= final
            for (index, listed), place, part in zip(given, *self._places(rows), strict=True):
                found.add(
                    index, self._builder.rows(self._name, place.key, place.field, place.window, part, final, listed)
                )

    def _finish_in_bulk(self, rows: Integers, chosen: Integers, found: Collector, final: bool) -> None:
        for members, settings in self._groups(rows, chosen):
            group = rows[members]
            columns, offsets = self._windows.read(group)
            series = ManySeries(Records(0, self._for_type(columns)), offsets, np.zeros(len(group), np.int64))
            with self._plugin_errors(group):
                summaries = self._kind.summarize_many(settings, series)
            places, missing = self._place_columns(group), self._windows.table["missing"][group]
            if isinstance(summaries, Summaries):
                found.results += self._builder.summaries(self._name, *places, final, settings, summaries, missing)
            else:
                found.results += [
                    self._builder.summary(
                        self._name, key, field, window, part, final, settings, each, each.count, absent
                    )
                    for key, field, window, part, each, absent in zip(*places, summaries, missing.tolist(), strict=True)
                ]
            found.origins += members.tolist()

    def _finish_blocks(self, rows: Integers, chosen: Integers, found: Collector, tail: bool | None) -> None:
        """Makes a row of each complete block. Unless `tail` is `None`, the rest is a block too, and final if true."""
        table = self._windows.table
        for members, settings in self._groups(rows, chosen[self._windows.ready(rows[chosen]) > 0]):
            group = rows[members]
            policy, (columns, offsets) = self.policy_of(group[:1]), self._windows.read(group)
            times = columns["time"] if policy["span"].item() and "time" in columns else np.empty(0, np.int64)
            ends: Mask = np.zeros(offsets[-1], bool)
            kernels.cut_blocks(offsets, offsets[1:], times, (policy["block"].item(), policy["span"].item()), ends)
            ends[offsets[1:] - 1] |= tail is not None
            stops = np.flatnonzero(ends) + 1
            owners = offsets.searchsorted(stops) - 1
            starts = np.maximum(np.concatenate(([0], stops))[:-1], offsets[owners])
            if (sizes := stops - starts).sum() < len(ends):
                columns = {name: column.take(ranges(starts, sizes), axis=0) for name, column in columns.items()}
            if len(stops):
                firsts = table["handed"][group[owners]] + starts - offsets[owners]
                blocks = ManySeries(Records(0, self._for_type(columns)), offsets_of(sizes), firsts)
                with self._plugin_errors(group):
                    finished = self._kind.finish_blocks(settings, blocks)
                given = [(index, [row]) for index, row in zip(members[owners].tolist(), finished, strict=True)]
                self._add_rows(rows, given, found, tail is not False)
            if tail is None:
                self._windows.consume(group, np.bincount(owners, sizes, len(group)).astype(np.int64))

    def _groups(self, rows: Integers, chosen: Integers) -> Iterator[tuple[Integers, Settings]]:
        """The chosen windows in groups that the type can take together, each with its settings."""
        if len(chosen):
            series = self._windows.series_of(rows[chosen])
            widths = [self._series.table.columns[role][series] for role in self._series.vector_roles]
            for members in alike(self._variants(rows[chosen]), *widths):
                yield chosen[members], self._settings(rows.item(chosen[members[0]]))

    def _view(self, row: int) -> tuple[_Running, list[Row], int]:
        """A summarizer that has taken what a window has ready, the rows that this completed, and its count.

        A row that the window's own summarizer completed here would be lost in a crash. So a window without one gets a
        throwaway, and a summarizer that has rows is left as the last commit found it.
        """
        rows, table = np.array([row]), self._windows.table
        if row in self._running:
            if not self._kind.has_rows and self._windows.ready(rows).item():
                self._collect_rows(rows, np.zeros(1, np.int64), Collector())
            return self._running[row], [], int(table["handed"][row])
        proxy = self._executor.start(self._kind, self._settings(row), self._places(rows)[0][0])
        columns, offsets = self._windows.read(rows)
        earlier = proxy.update(Records(0, self._for_type(columns))) if offsets[-1] else None
        return _Running(proxy), list(earlier or ()), int(offsets[-1])

    def _for_type(self, columns: Columns) -> Columns:
        return columns | {role: matrix_of(columns[role]) for role in self._series.vector_roles}

    def _variants(self, rows: Integers) -> NDArray[Any]:
        return self._series.table["variant"][self._windows.series_of(rows)]

    def _settings(self, row: int) -> Settings:
        series = self._windows.table["owner"].item(row) >> 1
        return self._series.variants[int(self._series.table["variant"].item(series))].settings

    def _place_columns(self, rows: Integers) -> tuple[list[Any], list[Any], list[Any], list[Any]]:
        """The key, field, window and part of each row."""
        series, windows = (
            self._windows.series_of(rows),
            map(self._describe, self._windows.table["label"][rows].tolist()),
        )
        return self._series.keys(series), self._series.field_names(series), list(windows), self._windows.parts(rows)

    def _places(self, rows: Integers) -> tuple[list[Place], list[str | None]]:
        *columns, parts = self._place_columns(rows) if len(rows) else ([], [], [], [])
        return [Place(self._name, key, window, field) for key, field, window in zip(*columns, strict=True)], parts

    def _count_restarts(self, running: _Running, restarts: int) -> None:
        self.restarts += restarts - running.restarts
        running.restarts = restarts

    def _forget_chunks(self, row: int, running: _Running, chunks: list[str]) -> None:
        self._obsolete += [(row, chunk) for chunk in chunks]
        self.chunk_bytes -= sum(map(running.chunks.pop, chunks))

    def _error(self, error: Exception, rows: Integers) -> Exception:
        keys = dict.fromkeys(self._series.keys(self._windows.series_of(rows)))
        return plugin_error(error, self._name, self._kind, list(keys))

    @contextmanager
    def _plugin_errors(self, rows: Integers) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise self._error(error, rows) from error


def _chunk_entry(prefix: str, row: int, chunk: str) -> str:
    return f"{prefix}/chunks/{row}/{hashlib.blake2b(chunk.encode(), digest_size=12).hexdigest()}"
