"""`streamkit report` and `streamkit serve`, which show stored results on the page."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from streamkit.cli.arguments import Field, Key, Results, Start, Summary, Until
from streamkit.cli.printing import counted, prints_to_stderr

SERVE_LISTEN = "127.0.0.1:9465"


def report(
    results: Results,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The page to write; - is standard output.")
    ] = Path("report.html"),
    summary: Summary = None,
    key: Key = None,
    field: Field = None,
    start: Start = None,
    until: Until = None,
) -> None:
    """Write one self-contained page of plots."""
    from streamkit.api import UsageError
    from streamkit.cli.stored import reading, write_whole
    from streamkit.registry import installed
    from streamkit.results.query import Question
    from streamkit.web.page.report import Report

    if output.is_dir():
        raise UsageError(f"{output} is a folder; name a file to write, such as {output / 'report.html'}")
    selection = Question.of(summary=summary, key=key, field=field, start=start, until=until).selection
    with prints_to_stderr(), reading(results, selection, output) as reader:
        if not (made := Report(reader, installed(), selection)).results:
            hint = "check the filters" if summary or key or field or start or until else "give what a run wrote"
            raise UsageError(f"found no summary in {', '.join(map(str, results))}; {hint}")
        page = [text.encode() for text in made.html()]  # It is whole before an earlier report is replaced.
    if made.left_out:
        print(f"warning: {made.left_out:,} series found no room; choose with --key, or use serve", file=sys.stderr)
    write_whole(output, page)
    if str(output) != "-":
        print(f"Wrote {counted(made.results, 'result')} to {output}.", file=sys.stderr)


def serve(
    results: Results,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="The address, or a port on loopback.")
    ] = SERVE_LISTEN,
) -> None:
    """Serve the page of plots, and /query, on stored results.

    Beyond loopback it needs a token: STREAMKIT_TOKEN, or else the http.token of a pipeline among RESULTS.
    """
    import os
    from contextlib import suppress

    import anyio
    from pydantic import ValidationError

    from streamkit.api import UsageError
    from streamkit.config.http import Http
    from streamkit.registry import installed
    from streamkit.results.reader import ResultReader
    from streamkit.web.server import serve_results
    from streamkit.web.stores import Store

    if any(str(path) == "-" or path.is_fifo() for path in results):
        raise UsageError("serve reads its results again for each view, so it cannot take a pipe; name a file")
    with ResultReader(results) as reader:
        next(reader.records(), None)  # A wrong file should show now, and not in the browser.
        tokens = [one.http.token.get_secret_value() for one in reader.pipelines.values() if one.http and one.http.token]
    try:
        http = Http.model_validate(
            {"listen": listen, "token": os.environ.get("STREAMKIT_TOKEN", next(iter(tokens), None))}
        )
    except ValidationError as error:
        fault = error.errors()[0]
        name = "--listen" if fault["loc"][0] == "listen" else "STREAMKIT_TOKEN"
        raise UsageError(f"{name}: {fault['msg'].removeprefix('Value error, ')}") from None

    async def run() -> None:
        await serve_results(Store(results, installed()), http)

    with suppress(KeyboardInterrupt):
        anyio.run(run)
