"""Arguments and flags that several commands take."""

from pathlib import Path
from typing import Annotated, Any

import typer


def flag(names: str, metavar: str, text: str) -> Any:
    """A flag that takes a value. `names` are its spellings, separated by spaces."""
    return typer.Option(*names.split(), metavar=metavar, help=text, show_default=False)


PipelineFile = Annotated[Path, typer.Argument(metavar="PIPELINE.yaml", show_default=False)]
Results = Annotated[
    list[Path], typer.Argument(metavar="RESULTS", help="What a sink wrote, or a pipeline file.", show_default=False)
]
Summary = Annotated[list[str] | None, flag("--summary", "GLOB", "Only the summaries of this name. Repeatable.")]
Key = Annotated[list[str] | None, flag("--key", "GLOB", "Only this key. Repeatable.")]
Field = Annotated[list[str] | None, flag("--field", "GLOB", "Only this field. Repeatable.")]
Start = Annotated[str | None, flag("--from", "TIME", "Only records from this time on, such as 2026-03-01.")]
Until = Annotated[str | None, flag("--until", "TIME", "Only records before this time.")]
Output = Annotated[Path | None, flag("-o --output", "FILE", "A .jsonl, .csv or .parquet file.")]
Json = Annotated[bool, typer.Option("--json", help="JSON Lines on a terminal too.")]
