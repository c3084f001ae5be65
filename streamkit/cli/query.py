"""`streamkit query` and `streamkit read`."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from streamkit.cli.arguments import Field, Json, Key, Output, Results, Start, Summary, Until, flag
from streamkit.cli.printing import prints_to_stderr

Zone = Annotated[str | None, flag("--timezone", "ZONE", "Of intervals, and of times that name none. Default: UTC.")]
_NOTHING = "The results hold no records of these series and times."


def query(
    results: Results,
    every: Annotated[str | None, flag("--every", "SIZE", "Intervals such as 15m, 1d, 1w or 1mo.")] = None,
    points: Annotated[str | None, flag("--points", "N", "At most so many equal intervals with round edges.")] = None,
    above: Annotated[str | None, flag("--above", "X", "Also count the records above this value.")] = None,
    summary: Summary = None,
    key: Key = None,
    field: Field = None,
    start: Start = None,
    until: Until = None,
    timezone: Zone = None,
    output: Output = None,
    json: Json = False,
) -> None:
    """Give the count, min, max and mean of the original records, with bounds.

    \b
      streamkit query out.parquet --every 1d
      streamkit query plant.yaml --key 'pump-*' --field temp --from 2026-03-01 --above 90
    """
    from streamkit.cli.stored import reading
    from streamkit.output.formats import format_of
    from streamkit.registry import installed
    from streamkit.results.query import Question, answer
    from streamkit.results.query.answers import paired

    question = Question.of(
        summary=summary,
        key=key,
        field=field,
        start=start,
        until=until,
        every=every,
        points=points,
        timezone=timezone,
        above=above,
    )
    as_json = format_of(output) == "jsonl"
    with prints_to_stderr(), reading(results, question.selection, output) as reader:
        table = answer(reader, question, installed())
    if not (output or json) and sys.stdout.isatty():
        from streamkit.cli.answers import show_answers

        show_answers(table, timezone)
    else:
        _write([paired(table) if as_json else table], output)
    if not len(table):
        print(_NOTHING, file=sys.stderr)


def read(
    results: Results,
    summary: Summary = None,
    key: Key = None,
    field: Field = None,
    start: Start = None,
    until: Until = None,
    timezone: Zone = None,
    output: Output = None,
    json: Json = False,
) -> None:
    """Give archived records again, each series in the order of time.

    \b
      streamkit read out.parquet --key pump-7 --from 2026-03-01 --until 2026-03-02 -o day.csv
    """
    from streamkit.cli.stored import reading
    from streamkit.registry import installed
    from streamkit.results.query import Question, archived_records

    selection = Question.of(
        summary=summary, key=key, field=field, start=start, until=until, timezone=timezone
    ).selection
    with reading(results, selection, output) as reader:
        tables = archived_records(reader, selection, installed())
        if not (output or json) and sys.stdout.isatty():
            from streamkit.cli.answers import show_records

            rows = show_records(tables, timezone)
        else:
            with prints_to_stderr():
                rows = _write(tables, output)
    if not rows:
        print(_NOTHING, file=sys.stderr)


def _write(tables: Iterable[Any], output: Path | None) -> int:
    from streamkit.output.tables import TableWriter

    with TableWriter(output) as writer:
        for table in tables:
            writer.write(table)
    return writer.rows
