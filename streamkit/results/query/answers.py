"""`query`: figures with bounds, for each series and interval."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from streamkit.api import ABSENT, Bounds, Spans, StreamkitError, UsageError
from streamkit.api.bounds import Integers
from streamkit.contracts import ContractError
from streamkit.registry import Kind, Registry
from streamkit.results.query.combining import PartialBounds
from streamkit.results.query.question import MOST_INTERVALS, Question
from streamkit.results.query.scan import Scan, cut
from streamkit.results.reader import ResultReader

FIGURES = ("count", "min", "max", "mean", "above")
"""A table has the columns `NAME_low` and `NAME_high` for each, and JSON has a pair."""
_SPANS_IN_A_CALL = 2**18


def answer(reader: ResultReader, question: Question, registry: Registry, most_rows: int = MOST_INTERVALS) -> Any:
    """An Arrow table with a row for each series and interval that may hold a record, sorted by series and time."""
    scan = Scan(reader, registry, "bounds", "query")
    edges = question.edges(scan.first, scan.last)
    none = np.empty(0, np.int64)
    found = [PartialBounds.of(none, Bounds(np.stack([none, none]), *np.empty((2, 2, 0))), Spans(none, none, none))]
    waiting = 0
    for whole in scan.parts(edges) if len(edges) else ():
        for part, intervals in cut(whole, edges, _SPANS_IN_A_CALL):
            spans = Spans(part.at, part.starts, part.ends, question.above)
            with type_errors(part.kind, "to answer a query"):
                bounds = _checked(part.kind.declared.bounds(part.rows, spans), len(intervals))
            found.append(PartialBounds.of(part.series * len(edges) + intervals, bounds, spans))
            if (waiting := waiting + len(found[-1])) > max(_SPANS_IN_A_CALL, len(found[0])):
                found, waiting = [PartialBounds.joined(found).compacted()], 0
                _refuse_beyond(most_rows, len(np.unique(found[0].group)))
    answers = PartialBounds.joined(found).combined()
    _refuse_beyond(most_rows, len(answers))
    return _table(answers, scan, edges, question)


def paired(table: Any) -> Any:
    """An answer as JSON has it, with each figure's bounds as a list of two."""
    for figure in FIGURES:
        if (low := f"{figure}_low") in table.column_names:
            both = np.column_stack([table[low].to_numpy(), table[f"{figure}_high"].to_numpy()])
            pairs = pa.FixedSizeListArray.from_arrays(both.ravel(), 2)
            table = table.set_column(table.column_names.index(low), figure, pairs).drop_columns(f"{figure}_high")
    return table


@contextmanager
def type_errors(kind: Kind, doing: str) -> Iterator[None]:
    """Names the plugin in any failure that is not a message for the user already."""
    try:
        yield
    except Exception as error:
        if isinstance(error, StreamkitError) and not isinstance(error, ContractError):
            raise
        raise kind.plugin_error(error, doing) from error


def _time_column(times: Integers) -> Any:
    return pa.array(times, pa.timestamp("ns", "UTC"), mask=absent if (absent := times == ABSENT).any() else None)


def _checked(bounds: object, count: int) -> Bounds:
    if not isinstance(bounds, Bounds):
        raise ContractError(f"bounds must return a Bounds, not {type(bounds).__name__}")
    for name in ("count", "min", "max", "mean", "above"):
        pair, kind = getattr(bounds, name), "i" if name in ("count", "above") else "f"
        if pair is None and name in ("mean", "above"):
            continue
        if not (isinstance(pair, np.ndarray) and pair.shape == (2, count) and pair.dtype.kind == kind):
            raise ContractError(f"the {name} of a Bounds must be an array of the shape (2, {count})")
        if not ((np.isfinite(pair).all(axis=0) & (pair[0] <= pair[1])) | (bounds.count[1] == 0)).all():
            raise ContractError(f"the bounds on {name} must be finite and in order; were the results edited?")
    return bounds


def _refuse_beyond(most: int, rows: int) -> None:
    if rows > most:
        raise UsageError(f"the answer has over {most:,} rows; choose longer intervals, fewer series or a shorter time")


def _table(answers: PartialBounds, scan: Scan, edges: Integers, question: Question) -> Any:
    names, ranks = scan.names()
    answers = answers.take(ranks[answers.group // max(len(edges), 1)].argsort(kind="stable"))
    series, intervals = np.divmod(answers.group, max(len(edges), 1))
    columns = {name: names[name].take(series) for name in names.column_names}
    columns |= {"start": _time_column(edges[intervals]), "end": _time_column(edges[intervals + 1])}
    for figure in FIGURES[: None if question.above is not None else -1]:
        columns[f"{figure}_low"], columns[f"{figure}_high"] = getattr(answers, figure)
    return pa.table(columns | {"min_time": _time_column(answers.min_time), "max_time": _time_column(answers.max_time)})
