"""Sets up the process for a command, and turns every failure that a user can cause into one message."""

import atexit
import gc
import io
import os
import sys
import threading
from contextlib import suppress
from typing import Annotated

import typer

from streamkit.cli.commands import Commands
from streamkit.cli.interrupts import handle_interrupts

app = typer.Typer(
    cls=Commands,
    help="Small summaries of endless streams, each with a proof of how good it is.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"streamkit {version('streamkit-summaries')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")] = False,
) -> None:
    from streamkit.web import logs

    logs.set_up()


def main() -> None:
    handle_interrupts()
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # Looking for them reads every installed package's metadata.
    # NumPy's BLAS threads would spin for a tenth of a second after they start and after each job. Now it is 2²² cycles.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "22")
    # Imports and results make many objects but few reference cycles, and a small run ends before the first collection.
    gc.set_threshold(500_000)
    gc.callbacks.append(lambda *_: gc.set_threshold(100_000))
    # A reading thread takes the GIL back after each of its many calls into Arrow, and by default waits 5 ms for it.
    sys.setswitchinterval(0.0005)
    atexit.register(_skip_last_collection)
    try:
        app()
    except SystemExit as end:
        if not end.code and not sys.getprofile():  # A profiler has yet to print what it found.
            _exit_at_once()
        raise
    except (Exception, BaseExceptionGroup) as error:
        sys.exit(_report(error))


def _skip_last_collection() -> None:
    """The collection at exit would take longer than a small run. It would also flush the files that are left open."""
    writers = {io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom}
    for file in [each for each in gc.get_objects() if type(each) in writers]:
        with suppress(OSError, ValueError):  # The file may be closed, and Python too passes over failures here.
            file.flush()
    gc.freeze()


def _exit_at_once() -> None:
    """Ends as Python would, but without freeing each object of each module, which takes a twentieth of a short run."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    with suppress(OSError, ValueError):  # If output cannot be written, Python's own exit says so.
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        os._exit(0)


def _report(error: BaseException) -> int:
    """Prints the message, and returns the exit status. An error that no user can have caused is raised again."""
    from streamkit.api import StreamkitError

    cause = error
    while isinstance(cause, BaseExceptionGroup):
        cause = (cause.subgroup(StreamkitError) or cause).exceptions[0]
    if isinstance(cause, KeyboardInterrupt):
        return 130
    if isinstance(cause, BrokenPipeError):  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    if os.environ.get("STREAMKIT_TRACEBACK") or not isinstance(cause, StreamkitError | OSError | MemoryError):
        raise error
    print(f"error: {'out of memory' if isinstance(cause, MemoryError) else cause}", file=sys.stderr)
    return cause.status if isinstance(cause, StreamkitError) else 1
