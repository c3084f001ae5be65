"""Finds the installed plugins, and what each of them offers."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from typing import Any, Generic, TypeVar, cast

import pluggy

from streamkit.api import (
    API_VERSION,
    Format,
    Metric,
    Settings,
    State,
    Summarizer,
    SummaryType,
    ThresholdAlgorithm,
    UsageError,
    hooks,
    suggest,
)
from streamkit.distances import METRICS
from streamkit.streamstrap import StreamStrap

log = logging.getLogger(__name__)
T = TypeVar("T")


@dataclass(frozen=True)
class Kind:
    """A summary type, and the package that it came from."""

    declared: type[SummaryType[Any]]
    package: str

    @property
    def name(self) -> str:
        return self.declared.name

    def start(self, settings: Settings) -> Summarizer[Any]:
        if issubclass(self.declared, ThresholdAlgorithm):
            return StreamStrap(self.declared, settings)
        return cast("Summarizer[Any]", self.declared(settings))

    def restore(self, settings: Settings, state: State, version: int) -> Summarizer[Any]:
        """Raises `UsageError` if the installed plugin cannot read the state."""
        try:
            if version > self.declared.state_version:
                raise ValueError(f"the state has version {version}, from a newer release of the plugin")
            if version < self.declared.state_version:
                state = self.declared.migrate(state, version)
            summarizer = self.start(settings)
            summarizer.restore(state)
        except Exception as error:
            raise UsageError(f"the type {self.name} of {self.package} cannot read the stored state: {error}") from error
        return summarizer


class Offers(Mapping[str, T], Generic[T]):
    """What the plugins offer, by name. A name that two of them offer is an error when it is used."""

    def __init__(self, what: str) -> None:
        self._what = what
        self.by_name: dict[str, list[tuple[str, T]]] = {}
        """Each name's offers, with their packages."""

    def add(self, name: str, package: str, offer: T) -> None:
        self.by_name.setdefault(name, []).append((package, offer))

    def find(self, name: str) -> T:
        if name not in self:
            raise UsageError(f"unknown {self._what} {name!r}; {suggest(name, self)}")
        return self[name]

    def __getitem__(self, name: str) -> T:
        (_, offer), *others = offers = self.by_name[name]
        if others:
            packages = " and ".join(package for package, _ in offers)
            raise UsageError(f"{packages} both offer the {self._what} {name!r}; uninstall one of them")
        return offer

    def __contains__(self, name: object) -> bool:
        return name in self.by_name

    def __iter__(self) -> Iterator[str]:
        return iter(self.by_name)

    def __len__(self) -> int:
        return len(self.by_name)


class Registry:
    """The types, metrics and formats of a set of plugins."""

    def __init__(self) -> None:
        self.types: Offers[Kind] = Offers("type")
        self.metrics: Offers[Metric] = Offers("metric")
        self.formats: Offers[Format] = Offers("format")
        for metric in METRICS.values():
            self.metrics.add(metric.name, "streamkit-summaries", metric)

    def add(self, plugin: object, package: str) -> None:
        """Takes all that a plugin offers, or raises and takes nothing."""
        if (version := getattr(plugin, "STREAMKIT_API", API_VERSION)) != API_VERSION:
            raise UsageError(f"it was written for version {version} of the plugin API, and this is {API_VERSION}")
        manager = pluggy.PluginManager("streamkit")  # one each, so that a plugin's failure is its own
        manager.add_hookspecs(hooks)
        manager.register(plugin)
        manager.check_pending()
        types, metrics, formats = (
            [offer for offers in hook() for offer in offers]
            for hook in (
                manager.hook.streamkit_summarizers,
                manager.hook.streamkit_distances,
                manager.hook.streamkit_formats,
            )
        )
        for declared in types:
            self.types.add(declared.name, package, Kind(declared, package))
        for metric in metrics:
            self.metrics.add(metric.name, package, metric)
        for reader in formats:
            self.formats.add(reader.name, package, reader)

    def settings(self, kind: Kind, given: Mapping[str, Any]) -> Settings:
        """Checks a type's settings. Raises pydantic's `ValidationError`, which is a `ValueError`."""
        return kind.declared.settings_model.model_validate(given, context=self)


@cache
def installed() -> Registry:
    """The plugins with an entry point in the group `streamkit`. One that fails to load costs a warning."""
    registry = Registry()
    for point in entry_points(group="streamkit"):
        package = point.dist.name if point.dist else point.module
        try:
            registry.add(point.load(), package)
        except Exception as error:
            log.warning("the plugin %r of %s is left out: %s: %s", point.name, package, type(error).__name__, error)
    return registry
