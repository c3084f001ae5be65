"""`streamkit warm`."""

from typing import Annotated

import typer


def warm(
    types: Annotated[
        list[str] | None, typer.Argument(metavar="[TYPE]...", help="Default: everything installed.", show_default=False)
    ] = None,
) -> None:
    """Compile the kernels now, so that no later run waits for them."""
    from streamkit.runtime.warming import warm_up

    warm_up(types or [])
