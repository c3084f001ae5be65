"""`streamkit run`."""

from functools import partial
from typing import Annotated

import typer

from streamkit.cli.arguments import PipelineFile
from streamkit.cli.interrupts import accept_sigint
from streamkit.cli.printing import prints_to_stderr


def run(
    file: PipelineFile,
    follow: Annotated[bool, typer.Option("--follow", help="Serve files as they grow, rotate and appear.")] = False,
    drain: Annotated[
        bool, typer.Option("--drain", help="Resume, read to the source's present end, close every window and exit.")
    ] = False,
    skip_gap: Annotated[
        bool, typer.Option("--skip-gap", help="Go on although unread records were deleted, or the topic made anew.")
    ] = False,
    dask: Annotated[
        str | None,
        typer.Option("--dask", metavar="ADDRESS", help="Run finished files on this Dask scheduler, or on `local`."),
    ] = None,
) -> None:
    """Run a pipeline: a bounded source such as files to its end, any other until stopped."""
    from streamkit.api import UsageError
    from streamkit.config.load import load

    if follow and drain:
        raise UsageError("--follow runs until it is stopped and --drain ends by itself; give one of them")
    with prints_to_stderr():
        pipeline = load(file, live=follow or drain)
        if pipeline.bounded or dask is not None:
            from streamkit.cli.bounded import run_bounded

            run_bounded(pipeline, dask)
        else:
            import anyio

            from streamkit.cli.allocator import reuse_freed_memory
            from streamkit.runtime.service import serve
            from streamkit.web import logs

            if drain:  # It works through a backlog in large batches, as a bounded run does.
                reuse_freed_memory()
            logs.set_up(pipeline)
            accept_sigint()
            anyio.run(partial(serve, pipeline, drain=drain, skip_gap=skip_gap))
