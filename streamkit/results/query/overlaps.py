"""Hopping windows hold a record several times. This gives each moment of a series to one window, so it counts once."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator

import numpy as np

from streamkit.api import ABSENT, UsageError, format_times
from streamkit.api.bounds import Integers
from streamkit.output.columnar import ranges
from streamkit.windows import FOREVER


def have_overlap(windows: Integers) -> bool:
    """Whether any of some sorted, distinct rows of start and end overlap."""
    return bool((windows[1:, 0] < windows[:-1, 1]).any())


class Shares:
    """The spans of time for which each window of each series answers.

    `windows` has sorted, distinct rows of series, start and end. A window answers for all its time where it can, and
    one that fits into an interval between two `edges` is preferred, since whole windows give the tightest bounds.
    """

    def __init__(self, windows: Integers, edges: Integers) -> None:
        found = [np.empty((0, 4), np.int64)]
        for own in np.split(windows, np.flatnonzero(np.diff(windows[:, 0])) + 1):
            timed = own[own[:, 1] != ABSENT, 1:]
            if have_overlap(timed):
                shares = [*_chain(timed, edges), (ABSENT, ABSENT, FOREVER)]
                found.append(np.column_stack([np.full(len(shares), own[0, 0]), shares]))
            else:
                found.append(np.column_stack([own[:, :2], np.tile([ABSENT, FOREVER], (len(own), 1))]))
        rows = np.concatenate(found)
        self._starts = np.unique(np.r_[windows[:, 1], ABSENT])
        keys = self._keys(rows[:, 0], rows[:, 1])
        order = keys.argsort(kind="stable")
        self._sorted_keys, self._spans = keys[order], rows[order, 2:]

    def of(self, series: Integers, window_starts: Integers) -> tuple[Integers, Integers, Integers]:
        """The shares of some rows: the index of the row, and the start and the end of the share."""
        keys = self._keys(series, window_starts)
        firsts = self._sorted_keys.searchsorted(keys)
        sizes = self._sorted_keys.searchsorted(keys, "right") - firsts
        starts, ends = self._spans[ranges(firsts, sizes)].T
        return np.arange(len(keys)).repeat(sizes), starts, ends

    def _keys(self, series: Integers, window_starts: Integers) -> Integers:
        return series * len(self._starts) + self._starts.searchsorted(window_starts)


def _chain(windows: Integers, edges: Integers) -> Iterator[tuple[int, int, int]]:
    """Covers the time of one series' windows once. Yields a window's start, and the start and end of its share."""
    sizes = windows[:, 1] - windows[:, 0]
    if (sizes != sizes[0]).any():
        clash = np.flatnonzero(windows[1:, 0] < windows[:-1, 1])[0]
        raise UsageError(
            f"a series has windows of different sizes, and those from {format_times(windows[clash, :1])[0]} overlap, "
            "so records could count twice; ask about the results of each run by themselves"
        )
    starts, size = windows[:, 0].tolist(), int(sizes[0])
    following = edges.searchsorted(windows[:, 0], "right").clip(1, len(edges) - 1)
    fits = (windows[:, 0] >= edges[following - 1]) & (windows[:, 1] <= edges[following])
    # Of the windows that fit into an interval, the first is where a run of whole windows should begin.
    openers = [*windows[fits, 0][np.diff(following[fits], prepend=0) > 0].tolist(), FOREVER]
    at = starts[0]
    while True:
        start = starts[bisect_right(starts, at) - 1]
        if start + size <= at:  # A window without records is not written, so there is a gap.
            if (later := bisect_left(starts, at)) == len(starts):
                return
            at = start = starts[later]
        end = min(start + size, openers[bisect_right(openers, at)])
        yield start, at, end
        at = end
