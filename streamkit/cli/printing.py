"""What commands print beside their results, and what keeps the prints of plugins out of those."""

import sys
from contextlib import AbstractContextManager, redirect_stdout
from typing import Any, BinaryIO


class _SplitOutput:
    """Stands in for standard output. Text goes to standard error, and only `buffer` leads to the results."""

    def __init__(self, results: BinaryIO) -> None:
        self.buffer = results

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)


def prints_to_stderr(results: BinaryIO | None = None) -> AbstractContextManager[Any]:
    """Within it, results are written as bytes to `sys.stdout.buffer`, which is `results` if that is given."""
    stand_in: Any = _SplitOutput(results or sys.stdout.buffer)
    return redirect_stdout(stand_in)


def counted(number: int, noun: str) -> str:
    plural = noun[:-1] + "ies" if noun.endswith("ry") else noun + "s"
    return f"{number:,} {noun if number == 1 else plural}"
