"""Failures that reach the user as one message, with no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class StreamkitError(Exception):
    """The run failed: exit status 1. The message names the place, the cause and the likely fix."""

    status = 1


class UsageError(StreamkitError, ValueError):
    """The command line, the pipeline or a setting is wrong: exit status 2."""

    status = 2


class UnsupportedError(UsageError):
    """A type was asked for an optional part of the lifecycle that it does not have."""


def suggest(name: str, valid: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest valid one, or else all of them."""
    names = sorted(valid)
    if nearest := get_close_matches(name.lower(), names, n=1):
        return f"did you mean {nearest[0]!r}?"
    return f"choose from {', '.join(names)}"
