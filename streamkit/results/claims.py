"""What the written results of one series and window claim about its records, and two ways to check that."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from streamkit.api import OutputRecord, Records, Result, Settings, StoredRows, format_times
from streamkit.registry import Kind
from streamkit.results.order import Span, item_span, origin, time_span

ROUNDING = 1e-9
"""The relative error allowed to the audit's own arithmetic."""
UNREADABLE = (LookupError, TypeError, ValueError)
"""What a type raises on a result that it did not write."""
_UNTIMED_AT_ONCE = 2**14
"""Records without times meet every piece, so memory allows only so many at once."""


@dataclass(slots=True, eq=False)
class Claim:
    """A written summary or row: it stands for `count` records, and their error is at most `certified`."""

    record: OutputRecord
    first: int
    """The position of its first record within its part."""
    count: int
    certified: float | None
    span: Span | None = None
    true_error: float = 0.0
    faults: list[str] = field(default_factory=list)

    @property
    def where(self) -> str:
        """The words that tell it from the other claims of its window, in a message."""
        rows = f" at positions {self.first} to {self.first + self.count - 1}" if self.record.kind == "row" else ""
        return rows + (f" in the part {self.record.part}" if self.record.part else "")

    def cannot_be_read(self, error: Exception) -> None:
        cause = f"{type(error).__name__}: {error}"
        self.faults[:] = [f"its result{self.where} is not as {self.record.type} writes it ({cause})"]


class Check(Protocol):
    """Checks claims against the records of their series and window, which come in the order of time."""

    exact: bool
    """Whether each claim's `true_error` ends as its true error, and not just as a lower bound on that."""

    def update(self, records: Records) -> None: ...

    def faults(self) -> Iterator[str]:
        """What is wrong beyond the claims' own `faults` and errors. It is called once all records have come."""


def claims_of(records: Sequence[OutputRecord], kind: Kind) -> list[Claim]:
    """The claims of a window's summaries, or else of those of its rows that have `first`, `last` and `error`."""
    claims = []
    for record in [record for record in records if record.kind == "summary"] or records:
        if record.kind == "summary":
            claims.append(
                Claim(record, 0, record.count or 0, record.certificate["error"] if record.certificate else None)
            )
        else:
            first, last, error = (record.result.get(name) for name in ("first", "last", "error"))
            if isinstance(first, int) and isinstance(last, int) and isinstance(error, int | float):
                claims.append(Claim(record, first, last + 1 - first, error))
    for claim in claims:
        try:
            claim.span = time_span(kind, claim.record) if claim.count > 0 else None
        except UNREADABLE as error:
            claim.cannot_be_read(error)
    return [claim for claim in claims if claim.count > 0]


def check_for(kind: Kind, settings: Settings, claims: list[Claim]) -> Check:
    """Goes by positions where the parts follow one another, and by times where it is not known which took a record."""
    by_part: dict[str | None, list[Claim]] = {}
    for claim in sorted(claims, key=lambda claim: (origin(claim.record), claim.first)):
        by_part.setdefault(claim.record.part, []).append(claim)
    parts = list(by_part.values())
    if len(parts) > 1 and all(claim.span for claim in claims):
        spans = [(times[0], times[-1]) for part in parts if (times := [t for claim in part for t in claim.span or ()])]
        if any(later[0] <= earlier[1] for earlier, later in pairwise(sorted(spans))):
            return ByTimes(kind, settings, claims)
        parts = [parts[index] for index in sorted(range(len(parts)), key=spans.__getitem__)]
    elif len(parts) > 1 and not kind.declared.ordered:
        return ByTimes(kind, settings, claims)
    return ByPositions(kind, settings, parts)


class ByPositions:
    """Lays the parts end to end, so that each claim meets exactly its own records."""

    exact = True

    def __init__(self, kind: Kind, settings: Settings, parts: list[list[Claim]]) -> None:
        self._type, self._settings = kind.declared, settings
        self._waiting: deque[tuple[int, Claim]] = deque()
        """Each claim, with the number of records in the parts before its own."""
        self._tiled, offset = True, 0
        for part in parts:
            stops = [claim.first + claim.count for claim in part]
            self._tiled &= [claim.first for claim in part] == [0, *stops[:-1]]
            self._waiting += [(offset, claim) for claim in part]
            offset += stops[-1]

    def update(self, records: Records) -> None:
        while self._waiting:
            offset, claim = self._waiting[0]
            start = offset + claim.first - records.first
            if start >= len(records):
                return
            if len(own := records.slice(max(0, start), max(0, start + claim.count))):
                self._measure(claim, Records(own.first - offset, own.columns))
            if start + claim.count > len(records):
                return
            self._waiting.popleft()

    def faults(self) -> Iterator[str]:
        if not self._tiled:
            yield "its rows do not cover each position once"

    def _measure(self, claim: Claim, records: Records) -> None:
        if claim.span and records.times is not None:
            ends = (claim.first, claim.span[0], "first"), (claim.first + claim.count - 1, claim.span[1], "last")
            for position, stated, which in ends:
                if 0 <= (at := position - records.first) < len(records) and records.times[at] != stated:
                    true, written = format_times([records.times[at], stated])
                    claim.faults.append(f"the {which} record{claim.where} has the time {true}, and not {written}")
        if claim.certified is not None:
            try:
                errors = self._type.errors(self._settings, claim.record.result, records)
            except UNREADABLE as error:
                claim.cannot_be_read(error)
                return
            combine = np.sum if self._type.error_is == "sum" else np.max
            claim.true_error = float(combine([claim.true_error, combine(errors)]))


@dataclass(slots=True, eq=False)
class _Piece:
    """A bucket, a row, or a whole summary without times: `count` of the records within `span`, or of all records."""

    claim: Claim
    item: Result | None
    count: int
    span: Span | None
    fitting: int = 0
    """The records that it could stand for."""
    only_fitting: int = 0
    """Those of them that no other piece could stand for."""
    least_errors: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))
    """The `count` least errors that it gives to any records, where errors add up."""
    unpacked: Records | None = None
    """The records that it stores, if its type keeps them all, while records of its time are coming."""


class ByTimes:
    """Checks each record against all the pieces that cover its time, since it could have gone into any of them.

    Every record must fit some piece. Every piece must fit at least as many records as it counts, and must count at
    least those that fit no other. Where errors add up, each record is charged the least that any piece gives it.
    """

    exact = False

    def __init__(self, kind: Kind, settings: Settings, claims: list[Claim]) -> None:
        self._kind, self._settings, self._claims = kind, settings, claims
        self._summed = kind.declared.error_is == "sum"
        self._pieces = [piece for claim in claims for piece in self._pieces_of(claim)]
        self._waiting = deque(sorted(self._pieces, key=lambda piece: piece.span or ()))
        self._active: list[_Piece] = []
        self._total = 0.0
        self._strays = 0
        self._first_stray = ""

    def update(self, records: Records) -> None:
        step = _UNTIMED_AT_ONCE if records.times is None else max(1, len(records))
        for start in range(0, len(records), step):
            self._take(records.slice(start, min(start + step, len(records))))

    def _take(self, records: Records) -> None:
        least, fits = np.full(len(records), np.inf), np.zeros(len(records), np.int64)
        met = []
        for piece, span in self._covering(records):
            errors = self._errors(piece, records.slice(span.start, span.stop))
            fitting = np.isfinite(errors) & (errors * (1 - ROUNDING) <= (piece.claim.certified or 0))
            fits[span] += fitting
            np.minimum(least[span], errors, out=least[span], where=fitting)
            met.append((piece, span, errors, fitting))
        for piece, span, errors, fitting in met:
            piece.fitting += int(fitting.sum())
            piece.only_fitting += int((fitting & (fits[span] == 1)).sum())
            if self._summed:
                found = np.concatenate([piece.least_errors, errors[fitting]])
                piece.least_errors = (
                    np.partition(found, piece.count)[: piece.count] if len(found) > piece.count else found
                )
            else:
                best = errors[fitting & (errors == least[span])]
                piece.claim.true_error = max(piece.claim.true_error, float(best.max(initial=0)))
        self._total += float(least[fits > 0].sum())
        if len(strays := np.flatnonzero(fits == 0)) and not self._strays:
            times, at = records.times, strays.item(0)
            self._first_stray = f"position {records.first + at}" if times is None else format_times([times[at]])[0]
        self._strays += len(strays)

    def faults(self) -> Iterator[str]:
        if self._strays:
            more = f", nor for {self._strays - 1:,} more" if self._strays > 1 else ""
            yield f"no part stands for the record at {self._first_stray} within its certified error{more}"
        for piece in self._pieces:
            claim = piece.claim
            claim.true_error += float(piece.least_errors.sum())
            span = f" from {' to '.join(format_times(piece.span))}" if piece.span else ""
            counts = f"its result{claim.where} counts {piece.count:,} records{span}"
            if piece.fitting < piece.count:
                claim.faults.append(f"{counts}, and only {piece.fitting:,} fit it")
            elif piece.only_fitting > piece.count:
                claim.faults.append(f"{counts}, and {piece.only_fitting:,} fit nothing else")
        bounds = [claim.certified for claim in self._claims if claim.certified is not None]
        if self._summed and len(bounds) == len(self._claims) and self._total * (1 - ROUNDING) > sum(bounds):
            yield f"the errors of its parts add up to at least {self._total!r}, above the certified {sum(bounds)!r}"

    def _covering(self, records: Records) -> Iterator[tuple[_Piece, slice]]:
        """Each piece that covers the times of some of the records, with the range of those."""
        times: Any = records.times
        while self._waiting and (not (span := self._waiting[0].span) or span[0] <= times[-1]):
            self._active.append(self._waiting.popleft())
        for piece in self._active:
            if piece.span and piece.span[1] < times[0]:
                piece.unpacked = None
        self._active = [piece for piece in self._active if not piece.span or piece.span[1] >= times[0]]
        for piece in self._active:
            start, stop = times.searchsorted([piece.span[0], piece.span[1] + 1]) if piece.span else (0, len(records))
            if start < stop:
                yield piece, slice(int(start), int(stop))

    def _pieces_of(self, claim: Claim) -> list[_Piece]:
        record = claim.record
        if not self._kind.declared.ordered:
            return [_Piece(claim, None, claim.count, None)]
        if record.kind == "summary" and not self._kind.defines("unflatten"):
            return [_Piece(claim, None, claim.count, claim.span)]
        try:
            items = [record.result] if record.kind == "row" else self._kind.declared.flatten(record.result)
            pieces = [_Piece(claim, item, item["last"] + 1 - item["first"], item_span(item)) for item in items]
            if sum(piece.count for piece in pieces) != claim.count or any(piece.count < 1 for piece in pieces):
                raise ValueError("its buckets do not cover each position once")
        except UNREADABLE as error:
            claim.cannot_be_read(error)
            return [_Piece(claim, None, claim.count, claim.span)]
        return pieces

    def _errors(self, piece: _Piece, records: Records) -> NDArray[np.float64]:
        """The error that each record has if it went into the piece, and 0 where that cannot be known."""
        declared, claim = self._kind.declared, piece.claim
        if claim.faults or claim.certified is None or (declared.ordered and piece.item is None):
            return np.zeros(len(records))
        try:
            if piece.item is None:
                return declared.errors(self._settings, claim.record.result, records)
            if claim.record.kind == "row" and self._kind.defines("unpack"):
                piece.unpacked = piece.unpacked or declared.unpack(_stored(piece.item))
                return _misses(piece.unpacked, records)
            stretched = piece.item | {"first": records.first, "last": records.first + len(records) - 1}
            result = stretched if claim.record.kind == "row" else declared.unflatten([stretched])
            return declared.errors(self._settings, result, records)
        except UNREADABLE as error:
            claim.cannot_be_read(error)
            return np.zeros(len(records))


def _stored(row: Result) -> StoredRows:
    import pyarrow as pa

    return StoredRows(pa.Table.from_pylist([row]))


def _misses(stored: Records, records: Records) -> NDArray[np.float64]:
    """How far each record lies from the nearest stored value of its own time; infinitely far if there is none."""
    ranks = np.unique(np.concatenate([stored.columns["time"], records.columns["time"]]), return_inverse=True)[1]
    # NumPy sorts complex numbers by their real part first, so this orders by time and then by value.
    known, asked = np.sort(ranks[: len(stored)] + 1j * stored.data), ranks[len(stored) :] + 1j * records.data
    after = known.searchsorted(asked)
    near = known[np.stack([after - 1, after]).clip(0, len(known) - 1)]
    with np.errstate(over="ignore"):
        return np.asarray(np.where(near.real == asked.real, np.abs(near.imag - asked.imag), np.inf).min(axis=0))
