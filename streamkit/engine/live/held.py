"""A track on a live source: for a type that needs order, records wait until the watermark reaches them."""

import numpy as np
from numpy.typing import NDArray

from streamkit.api import Columns
from streamkit.batch import Indexes
from streamkit.config.pipeline import SummarySpec
from streamkit.engine.desk import Desk
from streamkit.engine.live import kernels
from streamkit.engine.screen import MISSING, Share
from streamkit.engine.track import Track
from streamkit.engine.windows import NEVER


class LiveTrack(Track):
    __slots__ = ("held", "newest")

    def __init__(self, desk: Desk, spec: SummarySpec, key: str | None) -> None:
        super().__init__(desk, spec, key)
        self.held: Columns | None = None
        """Sorted by time."""
        self.newest = NEVER
        """The time of the last record taken."""

    def receive(self, share: Share, watermarks: NDArray[np.int64], watermark: int) -> Indexes | None:
        """`watermarks` has the one that each row of the batch met. Returns any rows that came too late."""
        columns, rows, start, stop = share
        times = columns.get("time")
        if times is None or not self.spec.kind.declared.ordered:
            in_order = times is None or not self.desk.windows.size or _sorted(times[start:stop])
            self.feed(columns, start, stop, watermark, in_order=in_order)
            return None
        columns = _joined(self.held, {name: column[start:stop] for name, column in columns.items()})
        times = columns["time"]
        if times[0] >= self.newest and _sorted(times):
            self._release(columns, int(times.searchsorted(watermark, "right")), watermark)
            return None
        held, rows = len(times) - (stop - start), rows[start:stop]
        missing = columns[MISSING] if MISSING in columns else np.zeros(len(times), bool)
        order, released, late = kernels.reorder(times, missing, held, watermarks[rows], watermark, self.newest)
        self._release({name: column[order] for name, column in columns.items()}, released, watermark)
        return rows[late - held]

    def advance(self, watermark: int) -> None:
        """The key's clock moved without a record for this summary."""
        if self.held:
            self._release(self.held, int(self.held["time"].searchsorted(watermark, "right")), watermark)
        else:
            self.close_until(watermark)

    def end(self) -> None:
        if self.held:
            self._release(self.held, len(self.held["time"]), NEVER)
        for window in sorted(self.panes):
            self.close(window)

    def _release(self, columns: Columns, count: int, watermark: int) -> None:
        """Feeds the first `count` records, and holds the rest."""
        times = columns["time"]
        if count:
            gaps = MISSING in columns  # a missing value is counted even if it is older than what was taken
            self.feed(columns, 0, count, watermark, in_order=not gaps or _sorted(times[:count]))
            taken = times[:count][~columns[MISSING][:count]] if gaps else times[:count]
            self.newest = taken.item(-1) if len(taken) else self.newest
        else:
            self.close_until(watermark)
        self.held = {name: column[count:].copy() for name, column in columns.items()} if count < len(times) else None
        if self.held and MISSING in self.held and not self.held[MISSING].any():
            del self.held[MISSING]


def _sorted(times: NDArray[np.int64]) -> bool:
    return not (times[1:] < times[:-1]).any()


def _joined(held: Columns | None, new: Columns) -> Columns:
    if held is None:
        return new
    if MISSING in held or MISSING in new:
        held, new = ({MISSING: np.zeros(len(part["time"]), bool)} | part for part in (held, new))
        # A key's first vectors may be missing, and then they have no width yet.
        held = {
            name: column if column.size else np.zeros((len(column), *new[name].shape[1:]))
            for name, column in held.items()
        }
    return {name: np.concatenate((held[name], column)) for name, column in new.items()}
