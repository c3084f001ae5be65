"""`streamkit check`."""

from typing import Annotated

import typer

from streamkit.cli.arguments import PipelineFile
from streamkit.cli.printing import counted


def check(
    file: PipelineFile,
    follow: Annotated[bool, typer.Option("--follow", "--drain", help="Check it as a live pipeline.")] = False,
) -> None:
    """Validate a pipeline without running or connecting."""
    from streamkit.config.load import load
    from streamkit.connectors.guarantee import describe

    pipeline = load(file, live=follow)
    summaries = ", ".join(f"{spec.name} ({spec.kind.name})" for spec in pipeline.summaries.values())
    print(f"{file} is valid. It has {counted(len(pipeline.summaries), 'summary')}: {summaries}.")
    print(f"It writes {describe(pipeline.context())}.")
