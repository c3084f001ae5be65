"""Which windows records belong to. A window is known by its start: a time, a position, or 0 for the whole stream."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamkit.api import format_times
from streamkit.config.sections import Window

NEVER = -(2**63)
"""A time before all others."""


class Windows:
    def __init__(self, window: Window | None) -> None:
        self.size = (window and window.size) or 0
        self.step = (window and window.step) or self.size
        self.records = (window and window.records) or 0
        self.describe = lru_cache(1024)(self._describe)

    def _describe(self, start: int) -> dict[str, Any] | None:
        if self.size:
            return dict(zip(("start", "end"), format_times([start, start + self.size]), strict=True))
        return {"first": start, "last": start + self.records - 1} if self.records else None

    def first_start(self, time: int) -> int:
        """The start of the earliest window that holds `time`."""
        return ((time - self.size) // self.step + 1) * self.step

    def last_ends(self, times: NDArray[np.int64]) -> NDArray[np.int64]:
        """The end of the latest window that holds each time."""
        return times // self.step * self.step + self.size

    def cut(self, times: NDArray[np.int64], start: int, stop: int) -> Iterator[tuple[int, int, int]]:
        """For sorted `times[start:stop]`: each window that holds some, in order, with the range of indexes."""
        last = times.item(stop - 1)
        window = self.first_start(times.item(start))
        while True:
            end = window + self.size
            yield window, start, stop if end > last else start + int(times[start:stop].searchsorted(end))
            window += self.step
            if window > last:
                return
            start += int(times[start:stop].searchsorted(window))
            window = max(window, self.first_start(times.item(start)))
