"""What a pipeline's globs and lists did not cover: patterns that matched nothing, and cells that were passed over."""

from collections import Counter
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from streamkit.api import UsageError
from streamkit.api.formats import MAX_FIELDS
from streamkit.api.names import field_matches, is_glob
from streamkit.batch import Batch, Readings, Texts, wanted_by
from streamkit.config.pipeline import SummarySpec
from streamkit.transform.numbers import ARRAYS, PASSED_OVER, TEXT

Findings = tuple[int, Counter[tuple[str, str]], dict[tuple[str, str], list[str]]]
"""The number of records, the cells that were passed over, and the patterns that are unmatched."""

_LISTED = 10


class Coverage:
    """Watches the batches of one run. Once every pattern has matched, that costs next to nothing."""

    def __init__(self, specs: Iterable[SummarySpec]) -> None:
        self._specs = list(specs)
        self._unmatched = {
            (spec.name, setting): list(patterns)
            for spec in self._specs
            for setting, patterns in (
                ("value", filter(is_glob, spec.settings.reads()["data"].fields) if spec.many else ()),
                ("fields", spec.variants.fields.all),
                ("overrides", spec.variants.keys.all),
            )
        }
        self.passed: Counter[tuple[str, str]] = Counter()
        """How many cells under a glob were passed over, by their field and by what they held."""
        self.records = 0

    def see(self, batch: Batch) -> None:
        self.records += len(batch)
        passed: dict[tuple[str, str], int] = {}
        for spec in self._specs:
            if batch.keys and (patterns := self._unmatched[spec.name, "overrides"]):
                patterns[:] = _without_keys(patterns, batch.keys)
            if isinstance(readings := batch.columns[wanted_by(spec.settings.reads()["data"])], Readings):
                passed |= readings.passed
                for patterns in (self._unmatched[spec.name, "value"], self._unmatched[spec.name, "fields"]):
                    patterns[:] = [each for each in patterns if not _matches_any(each, readings.names)]
        self._count(passed)

    def findings(self) -> Findings:
        return self.records, self.passed, self._unmatched

    def add(self, findings: Findings) -> None:
        """Takes in what another process saw of other records."""
        records, passed, unmatched = findings
        self.records += records
        self._count(passed)
        for place, patterns in self._unmatched.items():
            patterns[:] = filter(set(unmatched[place]).__contains__, patterns)

    def _count(self, passed: dict[tuple[str, str], int]) -> None:
        self.passed.update({f: n for f, n in passed.items() if f in self.passed or len(self.passed) < MAX_FIELDS})

    def require_matches(self) -> None:
        """At the end of a bounded source, refuses a `value` none of whose globs matched, as an absent field is."""
        for spec in self._specs:
            globs = spec.settings.reads()["data"].fields
            if self.records and spec.many and len(self._unmatched[spec.name, "value"]) == len(globs):
                hint = ". ".join(self._passed_over()) or "check the spelling and the case; `*` alone takes every field"
                hint = hint[0].lower() + hint[1:]
                raise UsageError(f"no field that holds numbers matches {_some(list(map(repr, globs)))}; {hint}")

    def notes(self) -> Iterator[str]:
        """Sentences for the user, on the records so far."""
        for (summary, setting), patterns in self._unmatched.items():
            if patterns and self.records:
                what = "key" if setting == "overrides" else "field that holds numbers"
                yield f"summaries.{summary}.{setting}: {_some(list(map(repr, patterns)))} matched no {what}"
        yield from self._passed_over()

    def _passed_over(self) -> Iterator[str]:
        for kind in PASSED_OVER:
            if counts := {field: count for (field, held), count in self.passed.most_common() if held == kind}:
                places = _some([f"{field!r} ({count:,})" for field, count in counts.items()])
                advice = f"; name an item, as in {next(iter(counts)) + '.0'!r}, or set explode" * (kind == ARRAYS)
                verb = "was" if kind == TEXT else "were"
                yield f"{kind.capitalize()} under a glob {verb} passed over in {places}{advice}"


def _matches_any(pattern: str, fields: list[str | None]) -> bool:
    return any(field is None or field == pattern or field_matches(pattern, field) for field in fields)


def _without_keys(patterns: list[str], keys: Texts) -> list[str]:
    """The patterns that match none of the keys, found without a Python string for each key."""
    named = pa.array(patterns, pa.string())
    seen = set(keys.arrow.filter(pc.is_in(keys.arrow, named)).to_pylist())
    return [each for each in patterns if each not in seen and not (is_glob(each) and _any_like(keys.arrow, each))]


def _any_like(keys: pa.StringArray, glob: str) -> bool:
    like = glob.replace("\\", "\\\\").replace("%", "\\%").replace("_", "\\_").replace("*", "%")
    return bool(pc.any(pc.match_like(keys, like)).as_py())


def _some(items: list[str]) -> str:
    return ", ".join(items[:_LISTED]) + (f" and {len(items) - _LISTED:,} more" if len(items) > _LISTED else "")
