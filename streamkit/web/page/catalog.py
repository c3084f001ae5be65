"""The series among some results."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from streamkit.registry import Registry
from streamkit.results.reader import Selection
from streamkit.results.tables import grouped_by


class Series(NamedTuple):
    """The results that one card of the page shows."""

    key: str | None
    field: str | None
    summary: str
    pipeline: str
    kind: str
    type: str

    def selection(self, start: int | None = None, end: int | None = None) -> Selection:
        """A selection of this series. It may take others too, since a name can be absent or hold a `*`."""
        return Selection(self.summary, self.key, self.field, start, end)


def series_in(heads: Any) -> list[Series]:
    """The distinct series in a table from `ResultReader.heads`."""
    return list(map(Series._make, grouped_by(heads, Series._fields)[0]))


def has_timeline(type: str, registry: Registry) -> bool:
    return bool((kind := registry.types.get(type)) and kind.defines("bounds"))


def in_order(series: Iterable[Series]) -> list[Series]:
    return sorted(series, key=lambda one: [name or "" for name in one])


def catalog(series: Collection[Series], registry: Registry, held: Collection[Series] = ()) -> dict[str, Any]:
    """What the page searches in. `held` are the series that have results in this process's memory."""
    listed = in_order(series)
    return {
        "series": listed,
        "held": [place for place, one in enumerate(listed) if one in held],
        "timelines": [type for type in sorted({one.type for one in listed}) if has_timeline(type, registry)],
    }
