"""The engine of one task, for bounded and unbounded input alike."""

import logging
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np
from pydantic import ByteSize

from streamkit.api import SECOND, Query, StreamkitError
from streamkit.batch import Batch, Readings
from streamkit.engine.changelog import Changes
from streamkit.engine.columns import Integers, Mask, portions
from streamkit.engine.executor import Executor
from streamkit.engine.keys import Trace
from streamkit.engine.operator import Operator
from streamkit.engine.output import Output
from streamkit.engine.plan import HOUR, EnginePlan
from streamkit.engine.rejections import Rejections
from streamkit.engine.state import EngineState
from streamkit.engine.summarizers import Collector
from streamkit.engine.validator import too_long, too_long_cause

log = logging.getLogger(__name__)

Action = Callable[[Operator, Integers, Collector], None]
"""Does something with some windows of an operator, and collects their results."""

OUTPUT_RESULTS = 4096
"""An output is complete once it has so many results."""
OUTPUT_ITEMS = 2**17
"""It is also complete once its rows list so many items."""
_RESULT_WEIGHT = 256
"""Windows are worked on in portions, in which a result weighs as much as so many buffered records."""
_PROMPT_WINDOWS = 5000
"""How many windows a second may hand over less than a block, for the sake of prompt rows."""
_AHEAD = HOUR // 3
_FIRST_SWEEP = 2**17


class Engine:
    """Takes batches and ticks, and gives outputs and changed state.

    The same records and ticks give the same results, however they are batched and whenever the state is restored.
    Only a little quiet time, which `changes` had no other reason to store, can be lost with a restart.

    `step`, `tick` and `drain` yield at least one output, each of bounded size. `changes` may be called between any
    two, since work that is left is part of the state: the next call goes on with it. After an exception, discard the
    engine and make another from what was last stored.
    """

    def __init__(self, plan: EnginePlan, executor: Executor, stored: Mapping[str, bytes]) -> None:
        self._plan = plan
        self._state = EngineState(plan, executor, stored)
        self._keys, self._operators = self._state.keys, self._state.operators
        self._output, self._items = Output(), 0
        self._last_tick = self._last_emit = 0
        self._warned = False
        self._sweep_at = _FIRST_SWEEP

    @property
    def open_windows(self) -> int:
        return sum(operator.windows.table.count for operator in self._operators)

    def step(self, batch: Batch, now: int) -> Iterator[Output]:
        """Takes a batch. The first output has its counts and rejections. Bounded input is in the order of time."""
        current = [operator for operator in self._operators if operator.spec]
        output, rejections = self._output, Rejections(len(current))
        output.records += len(batch) + len(batch.rejected) + batch.filtered
        if batch.filtered:
            output.filtered.update({operator.name: batch.filtered for operator in current})
        globs = (column for column in batch.columns.values() if isinstance(column, Readings))
        output.passed += sum({field: count for column in globs for field, count in column.passed.items()}.values())
        if len(batch):
            refused = np.zeros(len(batch), bool)
            trace = (
                self._keys.trace_sorted(batch) if self._plan.bounded else self._trace(batch, now, refused, rejections)
            )
            for operator in current:
                operator.take(batch, trace, refused, rejections, output)
        output.rejected += rejections.lines(batch)
        for operator in self._operators:
            if not operator.spec or not len(batch):
                operator.release()
        yield from self._work()
        if self._plan.bounded:
            self._forget_unused()
            self._check_size()
        yield self._take_output()

    def tick(self, now: int, quiet: int) -> Iterator[Output]:
        """Lets time pass on unbounded input. `quiet` is the time spent caught up since the last tick."""
        self._keys.tick(quiet)
        for operator in self._operators:
            operator.release()
        yield from self._work()
        most = max(_PROMPT_WINDOWS // 5, _PROMPT_WINDOWS * min(now - self._last_tick, 20 * SECOND) // SECOND)
        self._last_tick = now
        yield from self._in_order([operator.prompt(most) for operator in self._operators], _hand_over)
        if not self._last_emit or now < self._last_emit:
            self._last_emit = now
        elif self._plan.emit_every and now - self._last_emit >= self._plan.emit_every:
            self._last_emit = now
            yield from self._in_order([each.worth_showing(now) for each in self._operators], partial(_show, now))
        yield self._take_output()

    def drain(self) -> Iterator[Output]:
        """Closes every window and forgets every key."""
        self._keys.end(self._keys.table.numbers())
        for operator in self._operators:
            operator.release()
        yield from self._work()
        yield self._take_output()

    def changes(self) -> Changes:
        """The entries to write, or with `None` to delete, since the last call. Mostly none if only time passed."""
        return self._state.changes()

    def state_bytes(self) -> int:
        """The size of the state before compression, with that of summarizers as of the last `changes`."""
        return self._keys.table.nbytes + sum(operator.nbytes for operator in self._operators)

    def largest(self) -> str:
        """The summary with the most state."""
        return max(self._operators, key=lambda operator: operator.nbytes).name

    def snapshot(self, summary: str, key: str | None, field: str | None = None) -> Query:
        """Answers queries on a series' fullest or newest window. Raises `KeyError` if it has none open."""
        for operator in self._operators:
            if operator.spec and operator.name == summary:
                table, series = operator.windows.table, operator.series
                rows = table.numbers()
                rows = rows[series.table["owner"][operator.windows.series_of(rows)] == self._keys.find(key)]
                rows = rows[np.array(series.field_names(operator.windows.series_of(rows)), object) == field]
                if len(rows):
                    age = table["label"][rows] * (1 if self._plan.windows.step else -1)
                    return operator.summarizers.snapshot(rows.item(np.lexsort((age, table["owner"][rows] & 1))[0]))
        raise KeyError(key)

    def open_results(self, wanted: Callable[[str, str | None, str | None], bool]) -> Iterator[Output]:
        """The open results of the series for which `wanted(summary, key, field)` holds. They count as unwritten."""
        output = Output()
        for operator in self._operators:
            rows = operator.windows.table.numbers()
            series = operator.windows.series_of(rows)
            places = zip(operator.series.keys(series), operator.series.field_names(series), strict=True)
            rows = rows[np.fromiter((wanted(operator.name, *place) for place in places), bool, len(rows))]
            rows = rows[operator.windows.table["handed"][rows] + operator.windows.ready(rows) > 0]
            for portion in portions(_weights(operator, rows), _RESULT_WEIGHT * OUTPUT_RESULTS):
                operator.summarizers.finish(rows[portion], found := Collector(), final=False, peek=True)
                output.results += found.results
        yield output

    def _trace(self, batch: Batch, now: int, refused: Mask, rejections: Rejections) -> Trace:
        """Marks in `refused` the records that no summary can take, and moves the clocks through the others."""
        plan, written = self._plan, np.full(len(batch), now)
        if batch.written is not None:  # A producer sets the timestamp, and its clock may be wrong too.
            written = np.where((batch.written > 0) & (batch.written <= now + HOUR), batch.written, now)
        if batch.times is not None and (ahead := batch.times - _AHEAD > written).any():
            refused |= batch.times - plan.furthest_ahead > written
            hours = "an hour" if plan.furthest_ahead == HOUR else f"{plan.furthest_ahead // HOUR} hours"
            cause = f"its time lies more than {hours} after it was written; check the sender's clock, and time.timezone"
            rejections.add(None, "future", cause, np.flatnonzero(refused))
            self._warn_of_local_time((batch.times - written)[ahead & ~refused])
        if batch.keys and (long := too_long(batch.keys, plan.longest_key)) is not None:
            cause = f"its key {too_long_cause(plan.longest_key)}"
            rejections.add(None, "invalid", cause, np.flatnonzero(long & ~refused))
            refused |= long
        return self._keys.trace(batch, refused, written, now)

    def _warn_of_local_time(self, leads: Integers) -> None:
        if len(leads) and not self._warned:
            self._warned = True
            log.warning(
                "some records' times lie up to %.1f hours in the future. They are kept. If the sender writes local "
                "time, set the timezone of time, such as `time: {field: ts, timezone: Asia/Kolkata}`",
                leads.max() / HOUR,
            )

    def _work(self) -> Iterator[Output]:
        """Works off the backlogs, writes the windows that close, and frees what has ended."""
        operators = self._operators
        while True:
            yield from self._in_order([operator.advance() for operator in operators], _close)
            yield from self._in_order([operator.full() for operator in operators], _hand_over)
            if not any(operator.backlogs for operator in operators):
                break
            self._check_size()  # Sliding windows can multiply one batch far beyond the state that was last committed.
        for operator in operators:
            operator.series.table.free(np.flatnonzero(operator.series.ended()))
        self._keys.table.free(self._keys.ended())

    def _in_order(self, chosen: list[Integers], action: Action) -> Iterator[Output]:
        """Applies an action to some windows of each operator, by their start, key, summary and field."""
        pairs = [(operator, rows) for operator, rows in zip(self._operators, chosen, strict=True) if len(rows)]
        if not pairs:
            return
        owners = np.repeat(np.arange(len(pairs)), [len(rows) for _, rows in pairs])
        rows, weights, starts, keys, *within = map(
            np.concatenate, zip(*(_describe(*pair) for pair in pairs), strict=True)
        )
        distinct, keys = np.unique(keys, return_inverse=True)
        order = np.lexsort((*within, owners, _ranks(self._keys.names(distinct))[keys], starts))
        for portion in portions(weights[order], _RESULT_WEIGHT * OUTPUT_RESULTS):
            results, origins = [], []
            for number, (operator, _) in enumerate(pairs):
                if len(members := np.flatnonzero(owners[order[portion]] == number)):
                    action(operator, rows[order[portion][members]], found := Collector())
                    results += found.results
                    self._items += len(found.results) * operator.summarizers.row_items
                    origins.append(members[found.origins])
            self._output.results += map(results.__getitem__, np.concatenate(origins).argsort(kind="stable").tolist())
            if len(self._output.results) >= OUTPUT_RESULTS or self._items >= OUTPUT_ITEMS:
                yield self._take_output()

    def _take_output(self) -> Output:
        output, self._output, self._items = self._output, Output(), 0
        for operator in self._operators:
            output.restarts += operator.summarizers.restarts
            operator.summarizers.restarts = 0
        return output

    def _forget_unused(self) -> None:
        """Forgets the series of bounded input that have no open window, whenever their number has doubled."""
        keys, operators = self._keys, self._operators
        if (count := keys.table.count + sum(operator.series.table.count for operator in operators)) > self._sweep_at:
            unused = keys.table.live.copy()
            for operator in operators:
                series = operator.series.table
                series.free(operator.unused_series())
                unused[series["owner"][series.numbers()]] = False
            keys.end(rows := np.flatnonzero(unused))
            keys.table.free(rows)
            count = keys.table.count + sum(operator.series.table.count for operator in operators)
            self._sweep_at = max(_FIRST_SWEEP, 2 * count)

    def _check_size(self) -> None:
        if self.state_bytes() > self._plan.max_state:
            raise StreamkitError(
                f"{self.open_windows:,} open summaries of {self._keys.table.count:,} keys need more memory than "
                f"the max_state of {ByteSize(self._plan.max_state).human_readable()}, and the largest is "
                f"{self.largest()!r}; check that the key is the right field, or give a shorter window, or raise "
                "max_state in a pipeline file"
            )


def _close(operator: Operator, rows: Integers, found: Collector) -> None:
    operator.summarizers.finish(rows, found, final=True)
    operator.summarizers.close(rows)


def _hand_over(operator: Operator, rows: Integers, found: Collector) -> None:
    operator.summarizers.hand_over(rows, found)


def _show(now: int, operator: Operator, rows: Integers, found: Collector) -> None:
    operator.summarizers.finish(rows, found, final=False)
    operator.note_shown(rows, now)


def _weights(operator: Operator, rows: Integers) -> Integers:
    """The result of a summarizer that has taken a block may be large."""
    table = operator.windows.table
    items = table["buffered"][rows].astype(np.int64) * operator.summarizers.row_items
    return np.asarray(items + _RESULT_WEIGHT * np.where(table["started"][rows], 16, 1))


def _describe(operator: Operator, rows: Integers) -> tuple[Integers, ...]:
    """The rows, their weights, and what orders them: the start, the key's row, and then the least important first."""
    table, series = operator.windows.table, operator.windows.series_of(rows)
    keys, fields = operator.series.table["owner"][series], operator.series.table["label"][series]
    within = table["index"][rows], table["offset"][rows], table["owner"][rows] & 1, fields
    return rows, _weights(operator, rows), table["label"][rows], keys, *within


def _ranks(names: list[str | None]) -> Integers:
    """The place of each name in alphabetical order, which equal names share."""
    ranks = {name: rank for rank, name in enumerate(sorted(dict.fromkeys(names)))}  # type: ignore[type-var]
    return np.fromiter(map(ranks.__getitem__, names), np.int64, len(names))
