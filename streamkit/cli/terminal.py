"""Results as a person reads them: tables, sparklines and the certificate in words."""

from base64 import b64decode
from collections.abc import Iterable
from itertools import islice
from typing import Any

import msgspec
import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from streamkit.api import Result
from streamkit.batch import JsonObject
from streamkit.cli.printing import counted
from streamkit.config.pipeline import Pipeline
from streamkit.rounding import down, up

_BARS = "▁▂▃▄▅▆▇█"
MOST_ROWS = 200


def show(encoded: Iterable[bytes], pipeline: Pipeline) -> None:
    """Shows the first of some JSON lines: one summary in full, several as an overview, and rows as one table."""
    console, unread = Console(highlight=False), iter(encoded)
    lines: list[JsonObject] = [msgspec.json.decode(line) for line in islice(unread, MOST_ROWS)]
    more = sum(1 for _ in unread)
    summaries = [line for line in lines if line["kind"] == "summary"]

    def flat(line: JsonObject) -> list[Result]:
        """Packed bytes mean nothing to a person, so only their number is shown."""
        kind, settings = pipeline.summaries[line["summary"]].kind, pipeline.summaries[line["summary"]].settings
        packed = {name for name, cell in kind.flat_columns(settings).items() if cell == "binary"}
        return [
            {
                name: f"{len(b64decode(value)):,} bytes" if name in packed and value else value
                for name, value in row.items()
            }
            for row in kind.flatten(line["result"])
        ]

    if rows := [_place(line) | row for line in lines if line["kind"] == "row" for row in flat(line)]:
        if not more and len({(line["summary"], line["key"], line.get("field")) for line in lines}) == 1:
            console.print(sparkline(rows, min(console.width, 100)), style="cyan")
        print_table(console, rows)
    if len(summaries) == 1:
        _print_summary(console, summaries[0], flat(summaries[0]))
    elif summaries:
        print_table(console, [_overview(line, flat(line)) for line in summaries])
    if more:
        console.print(f"and {more:,} more; -o FILE writes them all", style="dim")


def sparkline(rows: list[Result], width: int) -> str:
    """Buckets' values over their positions. Where several share a character, the most outlying one shows."""
    if not rows or not all({"first", "last", "value"} <= row.keys() for row in rows):
        return ""
    counts, values = np.array([(row["last"] - row["first"] + 1, row["value"]) for row in rows], float).T
    halves = values / 2 - values.min() / 2  # The difference of the values themselves could overflow.
    heights, ends = halves / (halves.max() or 1), np.cumsum(counts)
    away = np.abs(heights - np.average(heights, weights=counts))
    edges = np.linspace(0, ends[-1], min(width, int(ends[-1])) + 1)
    spans = zip(np.searchsorted(ends, edges[:-1], "right"), np.searchsorted(ends, edges[1:]), strict=True)
    return "".join(_BARS[round(heights[a + away[a : b + 1].argmax()] * (len(_BARS) - 1))] for a, b in spans)


def _print_summary(console: Console, line: JsonObject, rows: list[Result]) -> None:
    about = "".join(f", {name} {_cell(value)}" for name, value in _place(line).items())
    missing = f" ({line['missing']:,} more missing)" if line["missing"] else ""
    print_table(console, rows)
    if picture := sparkline(rows, min(console.width, 100)):
        console.print(picture, style="cyan", end="\n\n")
    console.print(Text(f"{line['type']} of {counted(line['count'], 'record')}{missing}{about}", "bold"))
    if certificate := line["certificate"]:
        console.print(Text(_in_words(certificate)))


def _in_words(certificate: dict[str, Any]) -> str:
    if certificate["error"] == 0:
        return "The summary is exact: its error is 0."
    sure = f", with probability {certificate['confidence']:g}" if "confidence" in certificate else ""
    words = f"Error: at most {up(certificate['error'], 6)}{sure}."
    if certificate["ratio"] is None:
        return words
    bound, ratio = certificate["lower_bound"], certificate["ratio"]
    return f"{words}\nNo summary of this size can be below {down(bound, 6)} (ratio {up(ratio, 4)})."


def _place(line: JsonObject) -> Result:
    """The series and window of a result. A key of several fields gets a column for each."""
    key = {f"key.{name}": text for name, text in line.get("key_fields", {}).items()} or {"key": line["key"]}
    window = next(iter(line["window"].values())) if line["window"] else None
    place = key | {"field": line.get("field"), "window": window}
    return {name: value for name, value in place.items() if value is not None}


def _overview(line: JsonObject, rows: list[Result]) -> Result:
    counts = {"count": line["count"], "missing": line["missing"] or None}
    certificate = {name: (line["certificate"] or {}).get(name) for name in ("error", "ratio")}
    return _place(line) | counts | certificate | {"shape": sparkline(rows, 24) or None}


def print_table(console: Console, rows: list[Result]) -> None:
    shown = rows[:MOST_ROWS]
    names = list(dict.fromkeys(name for row in shown for name, value in row.items() if value is not None))
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for name in names:
        numeric = any(isinstance(row.get(name), int | float) for row in shown)
        table.add_column(Text(name), justify="right" if numeric else "left", overflow="fold", no_wrap=numeric)
    for row in shown:
        table.add_row(*(Text(_cell(row.get(name))) for name in names))
    if shown:
        console.print(table, "")
    if len(rows) > len(shown):
        console.print(f"and {counted(len(rows) - len(shown), 'more row')}; -o FILE writes them all", style="dim")


def _cell(value: Any) -> str:
    """Users' text stays text: no control character reaches the terminal."""
    if isinstance(value, list):
        return "[" + ", ".join([*map(_cell, value[:4]), *["…"] * (len(value) > 4)]) + "]"
    text = "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text[:100]) + "…" * (len(text) > 100)
