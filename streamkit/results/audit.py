"""Checks written results against their records. It stands in for the summarizers while the source is read again."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NoReturn

import numpy as np

from streamkit.api import OutputRecord, Records, Settings, UsageError
from streamkit.config.pipeline import Pipeline
from streamkit.engine.executor import Ending, Place
from streamkit.output.records import written_settings
from streamkit.registry import Kind
from streamkit.results.claims import ROUNDING, ByTimes, Check, Claim, check_for, claims_of
from streamkit.results.merging import as_summary

MOST_RECORDS = 20_000
"""A type is asked for its `findings` only on summaries of at most so many records: they may take quadratic time."""
MOST_REMARKS = 5
"""It is asked only about the first so many summaries of each name."""


@dataclass
class Findings:
    """What an audit has found. Each dict is by the name of the summary."""

    broken: list[str] = field(default_factory=list)
    checked: Counter[str] = field(default_factory=Counter)
    """The number of certificates that were checked."""
    overlapping: Counter[str] = field(default_factory=Counter)
    """The number of those that were checked together with others, because their parts overlap."""
    tightest: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The largest true error, and the error that was certified for it."""
    remarks: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """What the type itself has to say, with an entry for each summary that it was asked about."""


class Audit:
    """An executor for one reading of the source. With `any_order`, the records may have come in another order."""

    in_bulk = False

    def __init__(self, pipeline: Pipeline, records: Iterable[OutputRecord], *, any_order: bool = False) -> None:
        self.findings, self._any_order = Findings(), any_order
        self._written: defaultdict[tuple[object, ...], list[OutputRecord]] = defaultdict(list)
        self._windowed = pipeline.window is not None
        for record in records:
            spec = pipeline.summaries[record.summary]
            if record.type != spec.kind.name or (
                record.settings and record.settings != written_settings(spec.settings_for(record.key, record.field))
            ):
                raise UsageError(f"the summary {spec.name!r} was written with other settings; run the pipeline again")
            self._written[_name(self._place(record))].append(record)

    def start(self, kind: Kind, settings: Settings, place: Place) -> "_Auditor":
        claims = claims_of(self._written.pop(_name(place), []), kind)
        check = (ByTimes if self._any_order else check_for)(kind, settings, claims)
        return _Auditor(kind, settings, place, claims, check, self.findings)

    def restore(
        self, kind: Kind, settings: Settings, version: int, state: bytes, chunks: Mapping[str, bytes]
    ) -> NoReturn:
        raise TypeError("an audit has no stored state")

    def finish(self) -> Findings:
        for record, *_ in self._written.values():
            self.findings.broken.append(f"{_described(self._place(record))}: the source has no records for it")
        return self.findings

    def _place(self, record: OutputRecord) -> Place:
        window = record.window if self._windowed or not record.part else None
        return Place(record.summary, record.key, window, record.field)


class _Auditor:
    """Takes the place of the summarizer of one series and window."""

    def __init__(
        self, kind: Kind, settings: Settings, place: Place, claims: list[Claim], check: Check, findings: Findings
    ) -> None:
        self._kind, self._settings, self._place, self._findings = kind, settings, place, findings
        self._claims, self._check = claims, check
        self._count = 0
        small = len(claims) == 1 and claims[0].record.kind == "summary" and claims[0].count <= MOST_RECORDS
        self._kept: list[Records] | None = [] if small and kind.defines("findings") else None

    def update(self, records: Records) -> None:
        self._count = records.first + len(records)
        self._check.update(records)
        if self._kept is not None and self._count <= MOST_RECORDS and self._remarks_wanted():
            self._kept.append(Records(records.first, {name: part.copy() for name, part in records.columns.items()}))

    def ending(self) -> Ending:
        if (claimed := sum(claim.count for claim in self._claims)) != self._count:
            faults = [f"the source has {self._count:,} records for it, and what was written covers {claimed:,}"]
        else:
            faults = list(self._check.faults())
            faults += [fault for claim in self._claims for fault in self._judged(claim)]
        self._findings.broken += [f"{_described(self._place)}: {fault}" for fault in faults]
        if self._kept and not faults and self._remarks_wanted():
            self._remark(self._kept)
        return Ending(None, [], 0)

    def pack(self, stored: object) -> NoReturn:
        raise TypeError("an audit stores no state")

    def snapshot(self) -> NoReturn:
        raise TypeError("an audit answers no queries")

    def close(self) -> None:
        """There is nothing to free."""

    def _judged(self, claim: Claim) -> Iterator[str]:
        """Counts a claim, and yields its first fault."""
        true, certified, name, findings = claim.true_error, claim.certified, self._place.summary, self._findings
        yield from claim.faults[:1]
        if certified is None or claim.faults:
            return
        lower_bound = (claim.record.certificate or {}).get("lower_bound") or 0
        if not true * (1 - ROUNDING) <= certified:
            least = "" if self._check.exact else "at least "
            yield f"the true error{claim.where} is {least}{true!r}, above the certified {certified!r}"
        elif self._check.exact and lower_bound > true * (1 + ROUNDING):
            yield f"the lower bound {lower_bound!r}{claim.where} is above its own true error, {true!r}"
        elif lower_bound > certified * (1 + ROUNDING):
            yield f"the lower bound {lower_bound!r}{claim.where} is above its own certified error, {certified!r}"
        findings.checked[name] += 1
        findings.overlapping[name] += not self._check.exact
        findings.tightest[name] = max(findings.tightest.get(name, (0, 0)), (true, certified))

    def _remarks_wanted(self) -> bool:
        return len(self._findings.remarks[self._place.summary]) < MOST_REMARKS

    def _remark(self, kept: list[Records]) -> None:
        records = Records(0, {name: np.concatenate([some.columns[name] for some in kept]) for name in kept[0].columns})
        if sentences := self._kind.declared.findings(self._settings, as_summary(self._claims[0].record), records):
            self._findings.remarks[self._place.summary].append(f"{_described(self._place)}: {' '.join(sentences)}")


def _name(place: Place) -> tuple[object, ...]:
    return place.summary, place.key, place.field, *sorted((place.window or {}).items())


def _described(place: Place) -> str:
    series = "".join(f", {name} {text!r}" for name in ("key", "field") if (text := getattr(place, name)) is not None)
    return place.summary + series + (f", window from {next(iter(place.window.values()))}" if place.window else "")
