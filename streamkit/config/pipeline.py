"""A checked pipeline, with every default filled in."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from streamkit import api
from streamkit.api import SECOND, Context, Format, Read, Role, Settings
from streamkit.api.names import field_matches, is_glob
from streamkit.batch import Wanted
from streamkit.config.http import Http
from streamkit.config.sections import Choice, Range, Sink, Window
from streamkit.config.source import Source, Time
from streamkit.config.transform import TransformPlan
from streamkit.config.where import condition_reads
from streamkit.registry import Kind, Offers, Registry


class Patterns:
    """Names and globs, of which one is chosen for a name: the name itself, or else the first glob that matches."""

    def __init__(self, patterns: Iterable[str] = ()) -> None:
        self.all = dict.fromkeys(patterns)
        self.globs = [pattern for pattern in self.all if is_glob(pattern)]

    def choose(self, name: str | None) -> str | None:
        if name is None or name in self.all:
            return name
        return next((glob for glob in self.globs if field_matches(glob, name)), None)


@dataclass(frozen=True)
class Variants:
    """A summary's `overrides` and `fields`: settings for each pair of their patterns. `None` stands for no pattern."""

    keys: Patterns = field(default_factory=Patterns)
    fields: Patterns = field(default_factory=Patterns)
    settings: dict[tuple[str | None, str | None], Settings] = field(default_factory=dict)

    def find(self, key: str | None, field: str | None) -> Settings | None:
        return self.settings.get((self.keys.choose(key), self.fields.choose(field)))


@dataclass(frozen=True, eq=False)
class SummarySpec:
    """One entry under `summaries`: its type, its settings, and the records that it takes."""

    name: str
    kind: Kind
    settings: Settings
    where: dict[str, Range | list[Choice]]
    variants: Variants = field(default_factory=Variants)

    @cached_property
    def overrides(self) -> dict[str, Settings]:
        """The settings for each pattern of keys, apart from `fields`."""
        return {key: self.variants.settings[key, None] for key in self.variants.keys.all}

    @property
    def all_settings(self) -> tuple[Settings, ...]:
        """Every settings object that some series may have."""
        return self.settings, *{id(each): each for each in self.variants.settings.values()}.values()

    @property
    def many(self) -> bool:
        """Whether `value` is a glob or a list, so that each field is a series and results name their field."""
        return self.settings.reads()["data"].many

    @property
    def varies(self) -> bool:
        """Whether any series has settings of its own."""
        return bool(self.variants.settings)

    def settings_for(self, key: str | None, field: str | None = None) -> Settings:
        """The settings of one series. Series that have equal settings get the same object."""
        return self.variants.find(key, field) or self.settings

    def reads(self) -> Iterator[Read]:
        yield from self.settings.reads().values()
        for name, condition in self.where.items():
            yield from condition_reads(name, condition)


@dataclass(frozen=True, eq=False)
class ConnectorPlan:
    """What the bundled connectors know of a pipeline, beyond their own settings and their `Context`."""

    transform: TransformPlan
    formats: Offers[Format]
    """The installed formats."""
    format: str | None
    """The one that the source names."""
    read_twice: bool
    """Whether a bounded run may have to read its source again, to sort it or to find scales."""
    summaries: Mapping[str, SummarySpec]
    """For a sink that takes only some kinds of results."""

    @property
    def named_format(self) -> Format | None:
        return self.formats.find(self.format) if self.format else None


@dataclass(frozen=True, eq=False)
class Pipeline:
    """All settings of a run. The parts of the dataflow get smaller plans, which are made from it."""

    name: str
    source: Source
    bounded: bool
    """Whether the run reads its source from the beginning to the end, and keeps no state."""
    key_fields: tuple[str, ...]
    time: Time | None
    window: Window | None
    lateness: int
    idle: int
    late: Literal["keep", "reject"]
    emit_every: int | Literal["never"] | None
    """As the pipeline gives it; see `live_emit_every`."""
    summaries: dict[str, SummarySpec]
    sink: Sink
    rejected: Sink
    metrics: Sink | None
    state: Path
    max_state: int
    max_rejected: float | None
    """The share of a run's records that may be rejected. With `None` the runner's default rule holds."""
    http: Http | Literal[False] | None
    """`None` where the pipeline is silent: a live source then serves on the default address."""
    registry: Registry
    given: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """The plain data that it was built from, secrets included."""

    @property
    def key(self) -> str | None:
        """The key's fields as one text, for messages and stored state."""
        return ",".join(self.key_fields) or None

    def with_sinks(self, results: api.Sink[Any], rejected: api.Sink[Any]) -> Self:
        """This pipeline with other sinks, and none for metrics."""
        return replace(self, sink=self.sink.of(results), rejected=self.sink.of(rejected), metrics=None)

    def context(self, *, drain: bool = False, skip_gap: bool = False) -> Context:
        """What the connectors are told."""
        sinks: dict[Role, Sink | None] = {"results": self.sink, "rejected": self.rejected, "metrics": self.metrics}
        read_twice = bool(self.time) or self.needs_scales
        return Context(
            name=self.name,
            mode="bounded" if self.bounded else "drain" if drain else "follow",
            source=self.source.connector,
            sinks={role: sink.connector for role, sink in sinks.items() if sink},
            folder=self.source.folder,
            state_folder=self.state,
            plan=ConnectorPlan(self.transform, self.registry.formats, self.source.format, read_twice, self.summaries),
            skip_gap=skip_gap,
        )

    @property
    def needs_scales(self) -> bool:
        """Whether some summary has `scale: auto`, so that the source must be read once before the run."""
        return any(spec.settings.reads()["data"].scale == "auto" for spec in self.summaries.values())

    @cached_property
    def transform(self) -> TransformPlan:
        reads = [read for spec in self.summaries.values() for read in spec.reads()]
        return TransformPlan.of(self.source, self.key_fields, self.time, reads)

    @property
    def wanted(self) -> tuple[Wanted, ...]:
        """The columns that a batch must have, each once."""
        return self.transform.wanted

    @property
    def live_emit_every(self) -> int | None:
        if self.emit_every == "never":
            return None
        return 10 * SECOND if self.emit_every is None and self.window is None else self.emit_every
