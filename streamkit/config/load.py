"""Checks a pipeline as a whole, and fills in its defaults."""

import os
import re
from collections.abc import Hashable, Iterable
from itertools import product
from os.path import realpath
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import ValidationError

from streamkit.api import SECOND, Connector, Settings, Source, UsageError, named, suggest
from streamkit.config.connectors import SECTIONS, connect_sink, connect_source, document_model
from streamkit.config.pipeline import Patterns, Pipeline, SummarySpec, Variants
from streamkit.config.problems import Place, SettingError, checked_settings, first_problem
from streamkit.config.sections import NAME, Document, Sink, SummarySection
from streamkit.config.source import Time
from streamkit.registry import Kind, Offers, Registry, installed

T = TypeVar("T")

_WEEK = 7 * 86_400 * SECOND


def load(
    path: Path, *, live: bool = False, registry: Registry | None = None, source: Source[Any] | None = None
) -> Pipeline:
    """Reads a pipeline file. `live` says that a bounded source will be followed or drained."""
    from streamkit.config.yaml_file import YamlFile  # `build` alone has no need of PyYAML, which is slow to import.

    file = YamlFile(path, os.environ)
    try:
        given = file.read()
        if blank := file.blank & {("key",), ("time",), ("window",)}:  # The default would give other summaries.
            raise SettingError(min(blank), "it has no value; give one, in quotes if it begins with #, or remove it")
        return build(given, path, live=live, registry=registry, source=source)
    except SettingError as error:
        raise file.located(error) from None


def build(
    given: Any, path: Path, *, live: bool = False, registry: Registry | None = None, source: Source[Any] | None = None
) -> Pipeline:
    """The pipeline that plain data describes, as if it stood in the file `path`. Raises `SettingError`.

    `source` takes the place of the connector that the data names, if it names any.
    """
    if source and isinstance(given, dict):
        given = {"source": {}} | given
    registry = registry or installed()
    model = document_model(registry, given)
    try:
        document = model.model_validate(given, context=path.parent)
    except ValidationError as error:
        raise first_problem(error, model, given) from None
    if document.source.format:
        _found(registry.formats, document.source.format, ("source", "format"))
    connect_source(document.source, registry, source)
    source = document.source.connector
    sink, rejected, metrics = _sinks(document, registry)
    name = _name(document, path, [source, *(section.connector for section in (sink, rejected, metrics) if section)])
    _check_source_fields(document, registry)
    time, window, bounded = _time(document), document.window, source.bounded and not live
    summaries = {
        label: _summary(registry, label, section, path.parent) for label, section in document.summaries.items()
    }
    for spec in summaries.values():
        _check_needs(spec, timed=bool(time), endless=not (bounded or window))
        if spec.overrides and not document.key:
            raise SettingError(("summaries", spec.name, "overrides"), "it needs key, the field whose values it lists")
    for setting in ("idle", "emit_every"):
        if getattr(document, setting) == 0:
            raise SettingError((setting,), "it must be longer than 0")
    lateness = 10 * SECOND if document.lateness is None else document.lateness
    pipeline = Pipeline(
        name=name,
        source=document.source,
        bounded=bounded,
        key_fields=named(document.key),
        time=time,
        window=window,
        lateness=lateness,
        idle=document.idle or (window.assigner.longest + lateness if window and window.size else _WEEK),
        late=document.late,
        emit_every=document.emit_every,
        summaries=summaries,
        sink=sink,
        rejected=rejected,
        metrics=metrics,
        state=document.state or path.parent / ".streamkit" / name,
        max_state=document.max_state,
        max_rejected=document.max_rejected,
        http=document.http,
        registry=registry,
        given=given,
    )
    _check_reshaping(pipeline)
    _check_connectors(pipeline, path)
    return pipeline


def _found(offers: Offers[T], name: str, place: Place) -> T:
    try:
        return offers.find(name)
    except UsageError as error:
        raise SettingError(place, str(error)) from None


def _name(document: Document, path: Path, connectors: Iterable[Connector[Any]]) -> str:
    for server in (connector.name.capitalize() for connector in connectors if connector.needs_name):
        if document.name is None:
            raise SettingError(("name",), f"required with {server}, where it names what the pipeline keeps; add it")
        if not re.fullmatch(NAME, document.name):
            cause = f"with {server} a name has only letters, digits, dots, dashes and underscores"
            raise SettingError(("name",), cause)
    if document.name is not None and not re.fullmatch(r"[^./\\\0][^/\\\0]{0,199}", document.name):
        raise SettingError(("name",), "it also names a folder, so it has no slash and no dot in front")
    return document.name or path.stem


def _check_source_fields(document: Document, registry: Registry) -> None:
    """Refuses a key or a time in a field that only another source adds to its records."""
    own = document.source.connector.fields
    for name, offers in registry.sources.by_name.items():
        for setting, fields in (("key", named(document.key)), ("time", document.time.field if document.time else ())):
            for field in fields:
                if field in offers[0][1].fields and field not in own:
                    raise SettingError((setting,), f"{field} needs a {name.capitalize()} source; name a field")


def _time(document: Document) -> Time | None:
    field, windowed = document.source.connector.time_field, document.window and document.window.size
    if document.time or not (windowed or (field and (document.source.from_ or document.source.until))):
        return document.time
    if not field:
        raise SettingError(("window",), "a window of time needs time, the field that holds each record's time")
    return Time(field=[field])


def _summary(registry: Registry, name: str, section: SummarySection, folder: Path) -> SummarySpec:
    place: Place = ("summaries", name)
    kind = _found(registry.types, section.type, (*place, "type"))
    given, by_field = section.model_extra or {}, section.fields
    if "fields" in kind.declared.settings_model.model_fields and "fields" in section.model_fields_set:
        given, by_field = given | {"fields": by_field}, {}
    known = {*kind.declared.settings_model.model_fields, *SummarySection.model_fields}
    if unknown := [key for key in given if key not in known]:
        raise SettingError((*place, unknown[0]), f"unknown key; {suggest(unknown[0], known)}")
    settings = checked_settings(registry, kind, _with_paths(kind, given, folder, place), place)
    for read in settings.reads().values():
        if not read.fields:
            raise SettingError(place, f"{read.setting!r} is required; name the field to read")
    if not isinstance(by_field, dict) or not all(isinstance(changes, dict) for changes in by_field.values()):
        raise SettingError((*place, "fields"), 'give settings for each name or glob, as in {"tags.t*": {buckets: 2}}')
    if by_field and not settings.reads()["data"].many:
        raise SettingError((*place, "fields"), "it needs value to be a glob or a list of fields")
    by_field = {str(pattern): changes for pattern, changes in by_field.items()}
    variants = Variants(Patterns(section.overrides), Patterns(by_field))
    checked = {repr(given): settings}
    for key, field in list(product([None, *section.overrides], [None, *by_field]))[1:]:
        changed = given | (by_field[field] if field else {}) | (section.overrides[key] if key is not None else {})
        if repr(changed) not in checked:
            at = (*place, "fields", field or "") if key is None else (*place, "overrides", key)
            checked[repr(changed)] = checked_settings(registry, kind, _with_paths(kind, changed, folder, at), at)
            if _columns(checked[repr(changed)]) != _columns(settings):
                raise SettingError(at, "an override cannot read other fields or scale them; add a summary with where")
        variants.settings[key, field] = checked[repr(changed)]
    return SummarySpec(name, kind, settings, section.where, variants)


def _with_paths(kind: Kind, given: dict[str, Any], folder: Path, place: Place) -> dict[str, Any]:
    """The settings with each `Path` among them made absolute. It names a file that the type reads."""
    paths = {}
    for name, field in kind.declared.settings_model.model_fields.items():
        if field.annotation in (Path, Path | None) and isinstance(given.get(name), str | Path):
            paths[name] = Path(os.path.normpath(folder.absolute() / os.path.expanduser(given[name])))  # noqa: PTH111
            if not os.path.exists(paths[name]):  # noqa: PTH110
                raise SettingError((*place, name), f"there is no file {paths[name]}")
    return given | paths


def _columns(settings: Settings) -> dict[str, Any]:
    return {role: (read.kind, read.fields, read.scale) for role, read in settings.reads().items()}


def _check_reshaping(pipeline: Pipeline) -> None:
    plan = pipeline.transform
    for setting, bound in (("from", plan.start), ("until", plan.until)):
        if bound is not None and not plan.time:
            raise SettingError(("source", setting), "it needs time, the field that holds each record's time")
    if plan.start is not None and plan.until is not None and plan.start >= plan.until:
        raise SettingError(("source", "until"), "it must be after from, or no record could pass")
    if plan.attach and not pipeline.bounded:
        raise SettingError(
            ("source", "attach"), "it needs a source that is read to its end, without --follow or --drain"
        )
    for spec in pipeline.summaries.values():
        if not pipeline.bounded and spec.settings.reads()["data"].scale == "auto":
            cause = "auto needs finished files; run once on a sample, and give the numbers that its output states"
            raise SettingError(("summaries", spec.name, "scale"), cause)


def _check_needs(spec: SummarySpec, *, timed: bool, endless: bool) -> None:
    for settings in spec.all_settings:
        if not timed and (setting := settings.needs_time()):
            raise SettingError(
                ("summaries", spec.name, setting), "it needs time, the field that holds each record's time"
            )
        if endless and (setting := settings.needs_window()):
            cause = f"on a live source its state would grow without end; set {setting}, or give the pipeline a window"
            raise SettingError(("summaries", spec.name), cause)


def _sinks(document: Document, registry: Registry) -> tuple[Sink, Sink, Sink | None]:
    """The sinks of results, rejected records and metrics, with their defaults."""
    section = get_args(type(document).model_fields["sink"].annotation)[0]
    others: list[Connector[Any]] = [document.source.connector]
    results = connect_sink(document.sink or section.model_construct(), "results", registry, others)
    others.append(results.connector)
    rejected = document.rejected or section.model_construct(**{results.connector.name: results.connector.beside()})
    metrics = document.metrics and connect_sink(document.metrics, "metrics", registry, others)
    return results, connect_sink(rejected, "rejected", registry, others), metrics


def _check_connectors(pipeline: Pipeline, path: Path) -> None:
    """Lets each connector check its part, and refuses a place, such as a file or a topic, that two parts share."""
    context = pipeline.context()
    used: dict[Hashable, str] = {realpath(path): "the pipeline file"}
    ends: dict[str, Connector[Any]] = {SECTIONS[role]: sink for role, sink in context.sinks.items()}
    ends = {"source": context.source} | ends
    for section, connector in ends.items():
        for place, label in connector.places(context).items():
            if place in used and section != "source":
                raise SettingError((section,), f"{label} is also {used[place]}; write somewhere else")
            used.setdefault(place, "the source" if section == "source" else f"used by {section}")
    for section, connector in ends.items():
        try:
            connector.check(context)
        except UsageError as error:
            raise SettingError((section,), str(error)) from None
