"""`archive`: every record of a series, with its time exactly and its value within a tolerance."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamkit.api import (
    Advice,
    Bounds,
    Buffering,
    Cell,
    Chunk,
    ManySeries,
    Piece,
    Pieces,
    Plot,
    Records,
    Result,
    Row,
    Spans,
    State,
    StoredRows,
    Summarizer,
    Summary,
    format_times,
)
from streamkit_archive.blocks import pack_blocks, packed_blocks, unpack, unpack_blocks
from streamkit_archive.bounds import block_bounds
from streamkit_archive.settings import ArchiveSettings
from streamkit_archive.tuning import advise, try_tolerances

_CHUNK = 512
"""The open block is stored in chunks of so many records."""


class Archive(Summarizer[ArchiveSettings]):
    """Every record, with its time exactly and its value within a tolerance, packed into few bytes."""

    name = "archive"
    settings_model = ArchiveSettings
    ordered = True

    block_records = 16_384
    """The most records in a block. More would save little, and a query unpacks each block that it cuts."""

    def __init__(self, settings: ArchiveSettings) -> None:
        super().__init__(settings)
        self._first = 0
        """The position of the open block's first record."""
        self._times, self._values = bytearray(), bytearray()

    @classmethod
    def writes_summaries(cls, settings: ArchiveSettings) -> bool:
        return False

    @classmethod
    def buffering(cls, settings: ArchiveSettings) -> Buffering:
        return Buffering(cls.block_records, open_results=False, independent=True, span=settings.max_age)

    @classmethod
    def summarize_many(cls, settings: ArchiveSettings, series: ManySeries) -> list[Result]:
        return pack_blocks(series, settings.tolerance)

    def update(self, records: Records) -> list[Row]:
        times, values, waiting = records.columns["time"], records.data, len(self._times) // 8
        start = int.from_bytes(self._times[:8], "little", signed=True) if waiting else times.item(0)
        # The cuts are the places among the new records at which blocks end, by their size or their age.
        cuts, at = [], -waiting
        while True:
            old = int(times.searchsorted(min(start + self.settings.max_age, 2**63 - 1)))
            at = min(at + self.block_records, old if old < len(times) else 2**63)
            if at > len(times):
                break
            cuts.append(at)
            if at == len(times):
                break
            start = times.item(at)
        # Only the first block has earlier records. The others are packed from the caller's arrays, with no copy.
        rows = []
        if cuts:
            self._append(times[: cuts[0]], values[: cuts[0]])
            rows = self.open_rows()
            self._first, self._times, self._values = self._first + waiting + cuts[0], bytearray(), bytearray()
            rows += self._rows(records, cuts)
            self._first += cuts[-1] - cuts[0]
        self._append(times[cuts[-1] if cuts else 0 :], values[cuts[-1] if cuts else 0 :])
        return rows

    def open_rows(self) -> list[Row]:
        block = self._open_block()
        return self._rows(block, [0, len(block)]) if len(block) else []

    def summary(self) -> Summary:
        """The summary has only the open block, since the others were returned as they ended."""
        return Summary(self._first + len(self._times) // 8, {"blocks": [row.result for row in self.open_rows()]})

    def dump(self) -> State:
        block = self._open_block()
        parts = (block.slice(start, start + _CHUNK) for start in range(0, len(block), _CHUNK))
        staged = [Chunk(f"open{part.first}", part.columns) if len(part) == _CHUNK else part.columns for part in parts]
        return {"first": self._first, "open": staged}

    def restore(self, state: State) -> None:
        self._first = state["first"]
        for part in state["open"]:
            columns = part.content if isinstance(part, Chunk) else part
            self._append(columns["time"], columns["data"])

    @classmethod
    def errors(cls, settings: ArchiveSettings, result: Result, records: Records) -> NDArray[np.float64]:
        """The error is infinite for a record whose time differs, and for all of a block whose figures are wrong."""
        blocks = result.get("blocks", [result])
        errors = np.full(len(records), np.inf)
        for block in blocks:
            times, values = unpack(block)
            start = max(block["first"] - records.first, 0)
            part = records.slice(start, max(block["last"] + 1 - records.first, 0))
            own = slice(part.first - block["first"], part.first - block["first"] + len(part))
            if len(part) and _figures_hold(block, part):
                with np.errstate(over="ignore"):
                    found = np.where(times[own] == part.times, np.abs(values[own] - part.data), np.inf)
                errors[start : start + len(part)] = found
        return errors

    @classmethod
    def bounds(cls, rows: StoredRows, spans: Spans) -> Bounds:
        return block_bounds(rows, spans)

    @classmethod
    def unpack(cls, rows: StoredRows) -> Records:
        times, values = unpack_blocks(packed_blocks(rows))
        return Records(0, {"data": values, "time": times})

    @classmethod
    def tuner(cls) -> type["Archive"]:
        return _Tuner

    @classmethod
    def advice(cls, settings: ArchiveSettings, trials: Sequence[Result]) -> Advice:
        return advise(trials)

    @classmethod
    def flat_columns(cls, settings: ArchiveSettings) -> dict[str, Cell]:
        return {
            "first": "integer",
            "last": "integer",
            "first_time": "time",
            "last_time": "time",
            "min": "number",
            "max": "number",
            "min_time": "time",
            "max_time": "time",
            "sum": "number",
            "error": "number",
            "times": "binary",
            "values": "binary",
        }

    @classmethod
    def plot(cls, settings: dict[str, Any], results: Sequence[Result]) -> Plot:
        pieces = []
        for block in results:
            first, last, low, high = block["first"], block["last"], block["min"], block["max"]
            mean = low / 2 + high / 2 if block.get("sum") is None else block["sum"] / (last - first + 1)
            pieces.append(Piece(first, last, mean, low, high, block["first_time"], block["last_time"]))
        return Plot(
            [Pieces(pieces, str(settings.get("value", "value")), "block mean")],
            claim="No stored value is further than {error} from the true one.",
            error=max(block["error"] for block in results),
        )

    def _append(self, times: NDArray[np.int64], values: NDArray[np.float64]) -> None:
        self._times += times.astype("<i8", copy=False).data
        self._values += values.data

    def _open_block(self) -> Records:
        columns = {"data": np.frombuffer(self._values[:]), "time": np.frombuffer(self._times[:], "<i8")}
        return Records(self._first, columns)

    def _rows(self, records: Records, cuts: list[int]) -> list[Row]:
        """The rows of the blocks between some cuts, of which the first has the position of the open block."""
        if len(offsets := np.array(cuts)) < 2:
            return []
        series = ManySeries(records, offsets, self._first + offsets[:-1] - cuts[0])
        return list(map(Row, series.firsts.tolist(), self.summarize_many(self.settings, series)))


class _Tuner(Archive):
    """Cuts blocks as the archive does, and gives their sizes in place of their bytes."""

    @classmethod
    def summarize_many(cls, settings: ArchiveSettings, series: ManySeries) -> list[Result]:
        return try_tolerances(settings, series)

    @classmethod
    def flat_columns(cls, settings: ArchiveSettings) -> dict[str, Cell]:
        return {}


def _figures_hold(block: Result, records: Records) -> bool:
    """Whether some of a block's records agree with its extremes, and all of them with their times and its sum."""
    values = records.data
    if len(values) <= block["last"] - block["first"]:
        return bool(block["min"] <= values.min() and values.max() <= block["max"])
    places = np.array([values.argmin(), values.argmax()])
    found = [*values[places].tolist(), *format_times(records.columns["time"][places])]
    if found != [block[name] for name in ("min", "max", "min_time", "max_time")]:
        return False
    mean = math.fsum(values / len(values))
    return block.get("sum") is None or abs(block["sum"] / len(values) - mean) <= 1e-15 * np.abs(values).max() + 1e-318
