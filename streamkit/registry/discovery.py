"""Finds the installed plugins, and what each of them offers."""

import logging
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import redirect_stdout
from functools import cache
from importlib.metadata import entry_points
from operator import attrgetter
from typing import Any, Generic, TypeVar

import pluggy
from pydantic import ValidationError

from streamkit.api import (
    API_VERSION,
    Format,
    Metric,
    Settings,
    Sink,
    Source,
    UsageError,
    hooks,
    suggest,
)
from streamkit.contracts import ContractError, validate_name, validate_reads, validate_type
from streamkit.distances import METRICS
from streamkit.registry.explaining import explained
from streamkit.registry.kind import Kind

log = logging.getLogger(__name__)
T = TypeVar("T")

_HOOKS = (
    "streamkit_summarizers",
    "streamkit_distances",
    "streamkit_formats",
    "streamkit_sources",
    "streamkit_sinks",
    "streamkit_warm_ups",
)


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
    """The types, metrics, formats and connectors of a set of plugins."""

    def __init__(self) -> None:
        self.types: Offers[Kind] = Offers("type")
        self.metrics: Offers[Metric] = Offers("metric")
        self.formats: Offers[Format] = Offers("format")
        self.sources: Offers[type[Source[Any]]] = Offers("source")
        self.sinks: Offers[type[Sink[Any]]] = Offers("sink")
        self.warm_ups: list[Any] = []
        self.left_out: dict[str, str] = {}
        """The installed plugins that failed to load, each with the cause."""
        self._manager = pluggy.PluginManager("streamkit")
        self._manager.add_hookspecs(hooks)
        for metric in METRICS.values():
            self.metrics.add(metric.name, "streamkit-summaries", metric)

    def add(self, plugin: object, package: str) -> None:
        """Takes all that a plugin offers, or raises and takes nothing."""
        try:
            types, metrics, formats, sources, sinks, warm_ups = _offers_of(plugin, self._manager)
        finally:  # The manager holds one plugin at a time, so that each offer and each failure is known to be its own.
            if self._manager.is_registered(plugin):
                self._manager.unregister(plugin)
        for declared in types:
            validate_type(declared)
        for offers, base in ((metrics, Metric), (formats, Format)):
            for offer in offers:
                if not isinstance(offer, base):
                    raise ContractError(f"{offer!r} is no {base.__name__}; offer an instance of that class")
                validate_name(offer)
        for offers, end in ((sources, Source), (sinks, Sink)):
            for offer in offers:
                _validate_connector(offer, end)
        for offers in (types, metrics, formats, sources, sinks):
            names = [offer.name for offer in offers]
            if twice := [name for name in names if names.count(name) > 1]:
                raise ContractError(f"it offers {twice[0]!r} twice")
        for declared in types:
            self.types.add(declared.name, package, Kind(declared, package))
        for metric in metrics:
            self.metrics.add(metric.name, package, metric)
        for reader in formats:
            self.formats.add(reader.name, package, reader)
        for source in sources:
            self.sources.add(source.name, package, source)
        for sink in sinks:
            self.sinks.add(sink.name, package, sink)
        self.warm_ups += warm_ups

    def settings(self, kind: Kind, given: Mapping[str, Any]) -> Settings:
        """Checks a type's settings. Raises pydantic's `ValidationError`, which is a `ValueError`."""
        try:
            settings = kind.declared.settings_model.model_validate(given, context=self)
            validate_reads(settings.reads())
        except ValidationError:
            raise
        except Exception as error:
            raise kind.plugin_error(error, "in its settings") from error
        return settings


@cache
def installed() -> Registry:
    """The plugins with an entry point in the group `streamkit`. One that fails to load costs a warning."""
    registry = Registry()
    name_of = cache(attrgetter("name"))  # A distribution parses its metadata each time that it is asked.
    for point in sorted(entry_points(group="streamkit"), key=lambda point: (point.name, point.value)):
        package = name_of(point.dist) if point.dist else point.module
        try:
            with redirect_stdout(sys.stderr):  # What an import prints must not get among the results.
                registry.add(point.load(), package)
        except (Exception, SystemExit) as error:
            plugin, cause = f"{point.name!r} of {package}", explained(error)
            registry.left_out[plugin] = cause
            log.warning("the plugin %s is left out: %s", plugin, cause)
    return registry


def _validate_connector(offer: Any, base: type[Any]) -> None:
    if not (isinstance(offer, type) and issubclass(offer, base)):
        raise ContractError(f"{offer!r} is no {base.__name__.lower()}; offer a class that extends {base.__name__}")
    validate_name(offer)
    if not hasattr(offer, "settings_model"):
        raise ContractError(f"{offer.__name__} needs a settings_model, such as a subclass of Section")
    methods = ("read", "connect") if base is Source else ("write", "connect")
    if all(getattr(offer, method) is getattr(base, method) for method in methods):
        raise ContractError(f"{offer.__name__} must define {methods[0]}")


def _offers_of(plugin: object, manager: pluggy.PluginManager) -> list[list[Any]]:
    """What each of the hooks returns."""
    # A plugin that states no version is taken for the first, so that a later API cannot be mistaken for its own.
    if (version := getattr(plugin, "STREAMKIT_API", 1)) != API_VERSION:
        behind = "streamkit" if isinstance(version, int) and version > API_VERSION else "the plugin"
        raise ContractError(
            f"it was written for version {version!r} of the plugin API, and this is {API_VERSION}; upgrade {behind}"
        )
    manager.register(plugin)
    written = {caller.name for caller in manager.get_hookcallers(plugin) or ()}
    for name in sorted(written.difference(_HOOKS)):
        raise ContractError(f"there is no hook {name!r}; {suggest(name, _HOOKS)}")
    for name in _HOOKS:
        if name not in written and hasattr(plugin, name):
            raise ContractError(f"its {name} is not marked as a hook; put @hookimpl above it")
    if not written:
        raise ContractError(f"it has no hook; write one of {', '.join(_HOOKS)}, with @hookimpl above it")
    return [_called(getattr(manager.hook, name)) if name in written else [] for name in _HOOKS]


def _called(hook: pluggy.HookCaller) -> list[Any]:
    answers = hook()
    if not answers or not all(isinstance(answer, Iterable) for answer in answers):
        raise ContractError(f"{hook.name} must return a list")
    return [offer for answer in answers for offer in answer]
