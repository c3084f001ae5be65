"""Answers and records as a person reads them on a terminal."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from math import floor, log10
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa
from rich.console import Console

from streamkit.api import SECOND
from streamkit.cli.terminal import MOST_ROWS, print_table
from streamkit.results.query.answers import FIGURES
from streamkit.results.query.scan import SERIES
from streamkit.rounding import down, up

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def show_answers(table: Any, timezone: str | None) -> None:
    shown = table.slice(0, MOST_ROWS)
    columns = _names(shown, table) | {f"start ({timezone or 'UTC'})": _times(shown["start"], timezone)}
    for figure in FIGURES:
        if f"{figure}_low" in table.column_names:
            pairs = zip(shown[f"{figure}_low"].to_pylist(), shown[f"{figure}_high"].to_pylist(), strict=True)
            columns[figure] = [_bounds(low, high) for low, high in pairs]
    _show(columns, len(table) > len(shown))


def show_records(tables: Iterator[Any], timezone: str | None) -> int:
    """Shows the first records, without unpacking the others. Returns how many it showed."""
    table = next(tables)
    while len(table) <= MOST_ROWS and (more := next(tables, None)) is not None:
        table = pa.concat_tables([table, more])
    shown = table.slice(0, MOST_ROWS)
    times = {f"time ({timezone or 'UTC'})": _times(shown["time"], timezone)}
    values = [f"{value:.15g}" for value in shown["value"].to_pylist()]
    _show(_names(shown, table) | times | {"value": values}, len(table) > len(shown))
    return len(shown)


def _show(columns: dict[str, list[Any]], more: bool) -> None:
    console = Console(highlight=False)
    print_table(console, [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)])
    if more:
        console.print(f"These are the first {MOST_ROWS} rows; -o FILE or a pipe takes them all.", style="dim")


def _names(shown: Any, table: Any) -> dict[str, list[Any]]:
    """The columns that name a series. `summary` is left out if there is only one."""
    names = [name for name in SERIES if name in table.column_names]
    return {name: shown[name].to_pylist() for name in names if name != "summary" or len(table[name].unique()) > 1}


def _times(column: Any, timezone: str | None) -> list[str]:
    """Local times, without the trailing parts that are zero in all of them."""
    texts = []
    for nanoseconds in column.cast(pa.int64()).to_pylist():
        moment = (_EPOCH + timedelta(seconds=nanoseconds // SECOND)).astimezone(ZoneInfo(timezone or "UTC"))
        texts.append(f"{moment:%Y-%m-%d %H:%M:%S}.{nanoseconds % SECOND:09}")
    for zeros in ("000", "000", ".000", ":00", " 00:00"):
        if not all(text.endswith(zeros) for text in texts):
            break
        texts = [text.removesuffix(zeros) for text in texts]
    return texts


def _bounds(low: float, high: float) -> str:
    """Gives one number if the bounds agree but for rounding, or else both, rounded outwards yet still distinct."""
    if isinstance(low, int):
        return f"{low:,}" if low == high else f"{low:,} to {high:,}"
    size = max(abs(low), abs(high))
    if high - low <= size * 1e-10:
        return f"{low:.10g}" if low == high else f"{low:.6g}"
    digits = max(floor(log10(size)) - floor(log10(high / 3 - low / 3 or size)) + 1, 3)
    return f"{down(low, digits)} to {up(high, digits)}"
