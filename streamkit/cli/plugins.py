"""`streamkit plugins` and `streamkit plugins new`."""

from pathlib import Path
from typing import Annotated

import typer

plugins = typer.Typer(name="plugins", add_completion=False, rich_markup_mode=None)


@plugins.callback(invoke_without_command=True)
def _listing(context: typer.Context) -> None:
    """List types, metrics and formats, or start a plugin."""
    if context.invoked_subcommand is None:
        from streamkit.cli.catalog import catalog
        from streamkit.registry import installed

        print("\n".join(catalog(installed())))


@plugins.command()
def new(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The new type, such as my-sketch.")],
    summarizer: Annotated[
        bool, typer.Option("--summarizer", help="Start a plain Summarizer, in place of a threshold algorithm.")
    ] = False,
) -> None:
    """Write a working plugin package to streamkit-NAME/."""
    from streamkit.cli.scaffold import write_package

    folder, algorithm = write_package(name, Path(), "summarizer" if summarizer else "threshold")
    print(f"Wrote {folder}/, with the type {name} in {algorithm}. Next, in streamkit's environment:\n")
    print(f"  cd {folder}\n  pip install -e '.[test]'\n  pytest\n  streamkit run example/pipeline.yaml")
