"""A bounded run, as `run` and `summarize` show it."""

import sys
from collections.abc import Iterator

import anyio
from rich.filesize import decimal

from streamkit.api import ValueSettings
from streamkit.cli.allocator import reuse_freed_memory
from streamkit.cli.printing import counted
from streamkit.cli.progress import ProgressBar
from streamkit.config.pipeline import Pipeline
from streamkit.runtime.runner import Runner
from streamkit.runtime.totals import Totals


def run_bounded(pipeline: Pipeline, dask: str | None = None) -> None:
    input_bytes = None

    def show(stage: str, done: int, total: int | None) -> None:
        nonlocal input_bytes
        input_bytes = total
        bar.show(stage, done, total)

    reuse_freed_memory()
    with ProgressBar() as bar:
        totals = anyio.run(Runner(pipeline, progress=show, dask=dask).run)
    for remark in _remarks(pipeline, totals, input_bytes):
        print(remark, file=sys.stderr)


def _remarks(pipeline: Pipeline, totals: Totals, input_bytes: int | None) -> Iterator[str]:
    sink, rejected = pipeline.sink.connector, pipeline.rejected.connector
    if sink.settings is not None:
        yield f"Read {counted(totals.records, 'record')}, and wrote {counted(totals.results, 'result')} to {sink}."
        if input_bytes and (output_bytes := sink.stored_bytes()):
            yield _compared(pipeline, input_bytes, output_bytes)
    elif not totals.records:
        yield "The source holds no records."
    for name in pipeline.summaries:
        if totals.missing[name]:
            yield f"{name}: {counted(totals.missing[name], 'record')} with a missing value."
        if totals.filtered[name] and not totals.usable[name] + totals.missing[name]:
            yield f"{name}: no record passed {_filters(pipeline, name)}."
    yield from (f"{note}." for note in totals.notes)
    if totals.rejected:
        place = "above" if rejected.settings is None else rejected
        yield f"{totals.rejected.total():,} rejected ({totals.reasons()}); see {place}."


def _filters(pipeline: Pipeline, summary: str) -> str:
    settings = {
        "from": pipeline.source.from_,
        "until": pipeline.source.until,
        "where": pipeline.summaries[summary].where,
    }
    return " and ".join(f"`{name}`" for name, given in settings.items() if given)


def _compared(pipeline: Pipeline, input_bytes: int, output_bytes: int) -> str:
    input_bytes += sum(path.stat().st_size for path in pipeline.source.attach.values())
    sizes, ratio = f"The output is {decimal(output_bytes)}", output_bytes / input_bytes
    if ratio <= 1:
        return f"{sizes}, or {float(f'{100 * ratio:.2g}'):g}% of the input's {decimal(input_bytes)}."
    larger = f"{sizes}, which is more than the input's {decimal(input_bytes)}."
    if not any(isinstance(spec.settings, ValueSettings) for spec in pipeline.summaries.values()):
        return larger
    return f"{larger} `streamkit tune` shows how small each series can be stored; Parquet is the smallest format."
