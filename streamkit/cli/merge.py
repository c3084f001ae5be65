"""`streamkit merge`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from streamkit.cli.arguments import Field, Key, Output, Results, Summary, flag
from streamkit.cli.printing import counted, prints_to_stderr

if TYPE_CHECKING:
    from streamkit.api import OutputRecord
    from streamkit.output import FileFormat


def merge(
    results: Results,
    summary: Summary = None,
    key: Key = None,
    field: Field = None,
    each: Annotated[bool, typer.Option("--each", help="Merge each name, key and field by itself.")] = False,
    window: Annotated[str | None, flag("--window", "SIZE", "Roll up into windows such as 1d or 1mo.")] = None,
    timezone: Annotated[str | None, flag("--timezone", "ZONE", "The calendar of --window. Default: UTC.")] = None,
    output: Output = None,
) -> None:
    """Combine written summaries, such as hours into days."""
    from streamkit.api import UsageError
    from streamkit.cli.stored import reading, write_whole
    from streamkit.output import format_of
    from streamkit.registry import installed
    from streamkit.results.merging import merged, rolled_up
    from streamkit.results.reader import Selection
    from streamkit.windows import time_windows

    if timezone and not window:
        raise UsageError("--timezone needs --window, such as --window 1d")
    try:
        windows = time_windows(window, timezone=timezone) if window else None
    except ValueError as error:
        raise UsageError(f"--window: {error}") from None
    if (format := format_of(output)) == "geojson":
        raise UsageError(f"{output}: merge writes no GeoJSON; end the name in .jsonl, .csv or .parquet")
    series: dict[object, list[OutputRecord]] = {}
    with prints_to_stderr(), reading(results, Selection(summary, key, field), output) as reader:
        for record in reader.records():
            if record.kind == "row":
                raise UsageError(
                    f"{record.summary!r} holds rows of {record.type}, which cannot be merged; see --summary"
                )
            series.setdefault(each and (record.summary, record.key, record.field), []).append(record)
        whole: list[OutputRecord] = []
        for records in series.values():
            whole += rolled_up(records, installed(), windows) if windows else [merged(records, installed())]
        if not whole:
            chosen = " with this name, key and field" if summary or key or field else ""
            raise UsageError(f"found no summary to merge{chosen}")
        encoded = _encoded(whole, format)
    write_whole(output, encoded)
    if output and str(output) != "-":
        print(f"Wrote {counted(len(whole), 'summary')} to {output}.", file=sys.stderr)


def _encoded(records: "list[OutputRecord]", format: "FileFormat") -> list[bytes]:
    """The bytes that a pipeline's sink would write for these summaries."""
    from streamkit.api import UsageError
    from streamkit.output import OutputPlan, ResultBatch, encoder
    from streamkit.registry import installed

    registry, first = installed(), records[0]
    if format != "jsonl" and len({(*(one.window or ()), None, *(one.key_fields or ())) for one in records}) > 1:
        raise UsageError("summaries with different kinds of key or window fit no one table; write .jsonl")
    examples = {record.summary: record for record in records}
    kinds = {name: registry.types[record.type] for name, record in examples.items()}
    plan = OutputPlan(
        first.pipeline,
        kinds=kinds,
        settings={name: (registry.settings(kinds[name], record.settings or {}),) for name, record in examples.items()},
        key_fields=tuple(first.key_fields or ()),
        has_fields=any(record.field is not None for record in records),
        window=None if not first.window else "time" if "start" in first.window else "records",
        timed=True,
        installed=registry.types,
    )
    file = encoder(format, ResultBatch(plan, "results"))
    return [file.encode(ResultBatch(plan, "results", records)), file.finish()]
