"""Checks a pipeline as a whole, and fills in its defaults."""

import os
import re
from os.path import realpath
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from streamkit.api import SECOND, Settings, UsageError, suggest
from streamkit.config.pipeline import Pipeline, SummarySpec
from streamkit.config.problems import Place, SettingError, checked_settings, first_problem
from streamkit.config.section import is_stream
from streamkit.config.sections import NAME, Document, Sink, SummarySection
from streamkit.config.source import KAFKA_KEY, KAFKA_TIMESTAMP, Time
from streamkit.config.yaml_file import YamlFile
from streamkit.registry import Offers, Registry, installed

T = TypeVar("T")

_WEEK = 7 * 86_400 * SECOND


def load(path: Path, *, live: bool = False, registry: Registry | None = None) -> Pipeline:
    """Reads a pipeline file. `live` says that a file source will be followed or drained."""
    file = YamlFile(path, os.environ)
    try:
        given = file.read()
        if blank := file.blank & {("key",), ("time",), ("window",)}:  # the default would give other summaries
            raise SettingError(min(blank), "it has no value; give one, in quotes if it begins with #, or remove it")
        return build(given, path, live=live, registry=registry)
    except SettingError as error:
        raise file.located(error) from None


def build(given: Any, path: Path, *, live: bool = False, registry: Registry | None = None) -> Pipeline:
    """The pipeline that plain data describes, as if it stood in the file `path`. Raises `SettingError`."""
    registry = registry or installed()
    try:
        document = Document.model_validate(given, context=path.parent)
    except ValidationError as error:
        raise first_problem(error, Document, given) from None
    if document.source.format:
        _found(registry.formats, document.source.format, ("source", "format"))
    name, time, window = _name(document, path), _time(document), document.window
    summaries = {label: _summary(registry, label, section) for label, section in document.summaries.items()}
    for spec in summaries.values():
        _check_needs(spec, timed=bool(time), endless=bool(live or document.source.kafka) and not window)
        if spec.overrides and not document.key:
            raise SettingError(("summaries", spec.name, "overrides"), "it needs key, the field whose values it lists")
    for setting in ("idle", "emit_every"):
        if getattr(document, setting) == 0:
            raise SettingError((setting,), "it must be longer than 0")
    lateness = 10 * SECOND if document.lateness is None else document.lateness
    sink = _connected(document, "sink") or Sink()
    pipeline = Pipeline(
        name=name,
        source=document.source,
        key=document.key,
        time=time,
        window=window,
        lateness=lateness,
        idle=document.idle or (window.size + lateness if window and window.size else _WEEK),
        emit_every=document.emit_every,
        summaries=summaries,
        sink=sink,
        rejected=_connected(document, "rejected") or _beside(sink),
        metrics=_connected(document, "metrics"),
        state=document.state or path.parent / ".streamkit" / name,
        max_state=document.max_state,
        http=document.http,
        registry=registry,
    )
    _check_places(pipeline, path)
    return pipeline


def _found(offers: Offers[T], name: str, place: Place) -> T:
    try:
        return offers.find(name)
    except UsageError as error:
        raise SettingError(place, str(error)) from None


def _name(document: Document, path: Path) -> str:
    on_kafka = any(
        part and part.kafka for part in (document.source, document.sink, document.rejected, document.metrics)
    )
    if document.name is None and on_kafka:
        raise SettingError(("name",), "required with Kafka, where it names the consumer group and the state; add it")
    if document.name is not None and on_kafka and not re.fullmatch(NAME, document.name):
        raise SettingError(("name",), "with Kafka a name has only letters, digits, dots, dashes and underscores")
    if document.name is not None and not re.fullmatch(r"[^./\\\0][^/\\\0]{0,199}", document.name):
        raise SettingError(("name",), "it also names a folder, so it has no slash and no dot in front")
    return document.name or path.stem


def _time(document: Document) -> Time | None:
    time, on_kafka = document.time, document.source.kafka
    if not on_kafka and document.key == KAFKA_KEY:
        raise SettingError(("key",), f"{KAFKA_KEY} needs a Kafka source; name a field")
    if not on_kafka and time and KAFKA_TIMESTAMP in time.field:
        raise SettingError(("time",), f"{KAFKA_TIMESTAMP} needs a Kafka source; name a field")
    if time or not (document.window and document.window.size):
        return time
    if not on_kafka:
        raise SettingError(("window",), "a window of time needs time, the field that holds each record's time")
    return Time(field=[KAFKA_TIMESTAMP])


def _summary(registry: Registry, name: str, section: SummarySection) -> SummarySpec:
    place: Place = ("summaries", name)
    kind = _found(registry.types, section.type, (*place, "type"))
    given = section.model_extra or {}
    known = {*kind.declared.settings_model.model_fields, *SummarySection.model_fields}
    if unknown := [key for key in given if key not in known]:
        raise SettingError((*place, unknown[0]), f"unknown key; {suggest(unknown[0], known)}")
    settings = checked_settings(registry, kind, given, place)
    for read in settings.reads().values():
        if not read.fields:
            raise SettingError(place, f"{read.setting!r} is required; name the field to read")
    overrides: dict[str, Settings] = {}
    for key, changed in section.overrides.items():
        overrides[key] = checked_settings(registry, kind, given | changed, (*place, "overrides", key))
        if _columns(overrides[key]) != _columns(settings):
            raise SettingError(
                (*place, "overrides", key), "an override cannot read other fields; add a summary with where"
            )
    return SummarySpec(name, kind, settings, section.where, overrides)


def _columns(settings: Settings) -> dict[str, Any]:
    return {role: (read.kind, read.fields) for role, read in settings.reads().items()}


def _check_needs(spec: SummarySpec, *, timed: bool, endless: bool) -> None:
    for settings in (spec.settings, *spec.overrides.values()):
        if not timed and (setting := settings.needs_time()):
            raise SettingError(
                ("summaries", spec.name, setting), "it needs time, the field that holds each record's time"
            )
        if endless and (setting := settings.needs_window()):
            cause = f"on a live source its state would grow without end; set {setting}, or give the pipeline a window"
            raise SettingError(("summaries", spec.name), cause)


def _connected(document: Document, role: str) -> Sink | None:
    """The sink, with the connection of the source (or else of the main sink) if it names no servers."""
    sink: Sink | None = getattr(document, role)
    if not (sink and sink.kafka) or sink.kafka.servers:
        return sink
    lender = document.source.kafka or (document.sink and document.sink.kafka)
    if not (lender and lender.servers):
        raise SettingError((role, "kafka"), "'servers' is required, since the source is not Kafka")
    own = {name: getattr(sink.kafka, name) for name in sink.kafka.model_fields_set - {"servers"}}
    lent = {name: getattr(lender, name) for name in type(sink.kafka).model_fields}
    return sink.model_copy(update={"kafka": sink.kafka.model_copy(update=lent | own)})


def _beside(sink: Sink) -> Sink:
    if sink.file and not is_stream(sink.file):
        return Sink.model_construct(file=sink.file.parent / f"{sink.file.stem}.rejected.jsonl")
    if sink.kafka:
        return Sink.model_construct(kafka=sink.kafka.model_copy(update={"topic": f"{sink.kafka.topic}.rejected"}))
    return Sink()


def _check_places(pipeline: Pipeline, path: Path) -> None:
    """No two parts may share a file or topic. What a glob or folder matches is checked when it is listed."""
    source = pipeline.source
    used: dict[object, str] = {realpath(source.folder / file): "the source" for file in source.file}
    used[realpath(path)] = "the pipeline file"
    if source.kafka:
        used[source.kafka.servers, source.kafka.topic] = "the source"
        used.setdefault((source.kafka.servers, f"{pipeline.name}.state"), "the topic of the state")
    for role, sink in (("sink", pipeline.sink), ("rejected", pipeline.rejected), ("metrics", pipeline.metrics)):
        if (
            sink
            and sink.file != Path(os.devnull)
            and (target := realpath(sink.file) if sink.file else sink.kafka and (sink.kafka.servers, sink.kafka.topic))
        ):
            if target in used:
                label = sink.file or (sink.kafka and sink.kafka.topic)
                raise SettingError((role,), f"{label} is also {used[target]}; write somewhere else")
            used[target] = f"used by {role}"
