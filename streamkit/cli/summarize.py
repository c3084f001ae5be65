"""`streamkit summarize`."""

import sys
from typing import Annotated, Any

import typer

from streamkit.cli.arguments import Json, flag


def summarize(
    context: typer.Context,
    arguments: Annotated[list[str], typer.Argument(metavar="TYPE FILE", help="With the type's settings.")],
    key: Annotated[list[str] | None, flag("--key", "A,B,...", "One summary for each value of these fields.")] = None,
    time: Annotated[str | None, flag("--time", "FIELD", "The field with the time, or DATE,TIME.")] = None,
    time_format: Annotated[str | None, flag("--time-format", "FORMAT", "Such as '%d/%m/%Y %H:%M'.")] = None,
    time_unit: Annotated[str | None, flag("--time-unit --unit", "UNIT", "Of numbers: s, ms, us, ns, excel.")] = None,
    timezone: Annotated[str | None, flag("--timezone", "ZONE", "Of times that name none. Default: UTC.")] = None,
    window: Annotated[str | None, flag("--window", "SIZE", "Such as 1h, 1d or 1mo, or a number of records.")] = None,
    step: Annotated[str | None, flag("--step", "DURATION", "Start a window this often.")] = None,
    window_timezone: Annotated[
        str | None, flag("--window-timezone", "ZONE", "Whose days, weeks and months the windows follow.")
    ] = None,
    where: Annotated[list[str] | None, flag("--where", "FIELD=VALUE", "Also FIELD=MIN..MAX. Repeatable.")] = None,
    start: Annotated[str | None, flag("--from", "TIME", "Leave out earlier records.")] = None,
    until: Annotated[str | None, flag("--until", "TIME", "Leave out records from this time on.")] = None,
    explode: Annotated[str | None, flag("--explode", "FIELD", "An array whose items are the records.")] = None,
    attach: Annotated[list[str] | None, flag("--attach", "FIELD=FILE", "A .npy array as a field. Repeatable.")] = None,
    format: Annotated[str | None, flag("--format", "NAME", "csv, jsonl, json, parquet or a plugin's.")] = None,
    delimiter: Annotated[str | None, flag("--delimiter", "CHARACTER", "Between cells.")] = None,
    decimal: Annotated[str | None, flag("--decimal", "MARK", "The decimal mark: . or ,")] = None,
    encoding: Annotated[str | None, flag("--encoding", "NAME", "Such as cp1252. Default: utf-8.")] = None,
    columns: Annotated[str | None, flag("--columns", "A,B,...", "Names for a file without a header.")] = None,
    sheet: Annotated[str | None, flag("--sheet", "NAME", "Of a workbook; '*' reads all.")] = None,
    missing_values: Annotated[
        list[str] | None, flag("--missing-values", "A,B,...", "More markers of a missing value.")
    ] = None,
    output: Annotated[str | None, flag("-o --output", "FILE", "A .jsonl, .csv or .parquet file.")] = None,
    rejected: Annotated[str | None, flag("--rejected", "FILE", "Where rejected records go.")] = None,
    max_rejected: Annotated[str | None, flag("--max-rejected", "SHARE", "Fail beyond it. Default: 10%.")] = None,
    flat: Annotated[bool, typer.Option("--flat", help="One JSON line for each bucket or center.")] = False,
    json: Json = False,
) -> None:
    """Summarize files without a pipeline.

    The type's settings are flags; `streamkit plugins` lists them. FILE may be - for standard input.

    \b
      streamkit summarize max-error readings.csv --value temp --buckets 64
      streamkit summarize max-error plant.jsonl --value "tags.*" --key site,device --buckets 64
      streamkit summarize k-center quakes.csv --point lat,lon --metric haversine --k 10
    """
    from streamkit.cli import flags
    from streamkit.cli.bounded import run_bounded
    from streamkit.cli.printing import prints_to_stderr

    common = [name.lstrip("-") for parameter in context.command.params[1:] for name in parameter.opts]
    summary, files = flags.summary_and_files(arguments, common)
    source: dict[str, Any] = {
        "file": files,
        "format": format,
        "delimiter": delimiter,
        "decimal": decimal,
        "encoding": encoding,
    }
    source |= {"from": start, "until": until, "explode": explode, "attach": flags.attachments(attach)}
    markers = [marker for listed in missing_values or () for marker in listed.split(",")]
    timing = {"field": flags.split(time), "format": time_format, "unit": time_unit, "timezone": timezone}
    size = {"records" if window and window.isdigit() else "size": window, "step": step, "timezone": window_timezone}
    pipeline = flags.pipeline(
        {
            "source": source | {"columns": flags.split(columns), "sheet": sheet, "missing_values": markers},
            "key": [flags.split(names) for names in key] if key else None,
            "time": timing,
            "window": size,
            "sink": {"file": output, "flat": flat},
            "max_rejected": max_rejected,
            "rejected": {"file": rejected},
        },
        summary | {"where": flags.conditions(where or [])},
    )
    if context.obj:  # `tune` takes these flags too, and runs the pipeline in its own way
        context.obj(pipeline)
        return
    if output or flat or json or not sys.stdout.isatty():
        with prints_to_stderr():
            run_bounded(pipeline)
        return
    from tempfile import TemporaryFile

    from streamkit.cli.terminal import show

    with TemporaryFile() as lines:
        with prints_to_stderr(lines):
            run_bounded(pipeline)
        lines.seek(0)
        show(lines, pipeline)
