"""Gives the sections `source`, `sink`, `rejected` and `metrics` a key for each installed connector."""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeVar

from pydantic import Field, create_model

from streamkit import api
from streamkit.api import Role
from streamkit.config.problems import SettingError
from streamkit.config.sections import Document, Sink
from streamkit.config.source import Source
from streamkit.registry import Offers, Registry

M = TypeVar("M", Source, Sink)
_Offered = tuple[tuple[str, Any], ...]
"""The name of each installed connector, with its class, or with `None` if its settings need not be checked."""

SECTIONS: Mapping[Role, str] = {"results": "sink", "rejected": "rejected", "metrics": "metrics"}
"""The section of the pipeline file that names each role's sink."""
DEFAULT_SINK = "file"
"""The connector that serves where a pipeline names none. With `None` for its settings it is a standard stream."""


def document_model(registry: Registry, given: Any = None) -> type[Document]:
    """The model of a pipeline file. To start quickly, it checks only the connectors that `given` uses, if it is set."""
    sections = given.values() if isinstance(given, Mapping) else ()
    used = {key for section in sections if isinstance(section, Mapping) for key in section} if given else None
    return _document(_offered(Source, registry.sources, used), _offered(Sink, registry.sinks, used))


def _offered(section: type[M], offers: Offers[Any], used: Collection[str] | None) -> _Offered:
    names = sorted(offers.keys() - section.model_fields.keys())
    if used is None:
        return tuple((name, offers.by_name[name][0][1]) for name in names)
    return tuple((name, offers[name] if name in used else None) for name in names)


@lru_cache(maxsize=32)
def _document(sources: _Offered, sinks: _Offered) -> type[Document]:
    """Making a model takes far longer than checking a pipeline with it, and a program may check many."""
    source, sink = _with_connectors(Source, sources), _with_connectors(Sink, sinks)
    fields: dict[str, Any] = {name: (sink | None, Document.model_fields[name]) for name in SECTIONS.values()}
    return create_model("Document", __base__=Document, __doc__=Document.__doc__, source=(source, ...), **fields)


def _with_connectors(section: type[M], offered: _Offered) -> type[M]:
    fields: dict[str, Any] = {}
    for name, connector in offered:
        if connector:
            about = (connector.__doc__ or "").strip().partition("\n")[0]
            fields[name] = (connector.settings_model | None, Field(None, description=about))
        else:
            fields[name] = (None, None)
    return create_model(section.__name__, __base__=section, **fields)


def connect_source(section: Source, registry: Registry, instead: api.Source[Any] | None) -> None:
    """Gives the section the connector that it names, or another `instead`."""
    if instead is None:
        if (name := _named(section, registry.sources, "source")) is None:
            raise SettingError(("source",), _one_of(registry.sources))
        instead = registry.sources[name](getattr(section, name))
    section._connector = instead


def connect_sink(section: Sink, role: Role, registry: Registry, others: Sequence[api.Connector[Any]]) -> Sink:
    """The section with the connector that it names, which may take settings from the `others`."""
    name = _named(section, registry.sinks, SECTIONS[role]) or DEFAULT_SINK
    try:
        connector = registry.sinks[name](getattr(section, name), role, section.flat).completed(others)
    except api.UsageError as error:
        raise SettingError((SECTIONS[role], name), str(error)) from None
    section = section.model_copy(update={name: connector.settings})
    section._connector = connector
    return section


def _named(section: Source | Sink, offers: Offers[Any], place: str) -> str | None:
    own = (Source if isinstance(section, Source) else Sink).model_fields
    names = [name for name in offers if name not in own and getattr(section, name) is not None]
    if len(names) > 1:
        raise SettingError((place,), _one_of(names))
    return names[0] if names else None


def _one_of(names: Collection[str]) -> str:
    return f"give either {' or '.join(sorted(names))}"
