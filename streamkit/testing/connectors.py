"""The checks that every source and sink must pass. They run small pipelines through the real runner."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from inspect import getattr_static
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar, Self
from uuid import uuid4

import anyio

from streamkit.api import (
    Cell,
    Commit,
    Part,
    ReadRequest,
    Records,
    Results,
    Row,
    Settings,
    Sink,
    Source,
    State,
    StreamkitError,
    Summarizer,
    Summary,
    Table,
    TaskLostError,
    UsageError,
    ValueSettings,
    hookimpl,
)
from streamkit.config.connectors import DEFAULT_SINK
from streamkit.config.load import build
from streamkit.config.pipeline import Pipeline
from streamkit.connectors.memory import MemorySink
from streamkit.registry import Registry, installed
from streamkit.results.reader import ResultReader
from streamkit.runtime.runner import Runner
from streamkit.runtime.sinks import Sinks
from streamkit.testing.choice import Check
from streamkit.testing.subject import require

Append = Callable[[list[dict[str, Any]]], None]
SourceSetUp = Callable[[Path], tuple[Any, Append]]
SinkSetUp = Callable[[Path], Any]

_KEYS = ("007", "é", "'); DROP TABLE results; --", 'a "b",c')
_START = 1_700_000_000
_PATIENCE_SECONDS = 120


def source_checks(source: str | type[Source[Any]], set_up: SourceSetUp) -> list[Check]:
    """The checks that a source, given as a class or by its installed name, must pass.

    `set_up(folder)` is called for each check with an empty temporary folder. It makes an empty place to read from, and
    returns the source's settings, as a pipeline file gives them, and a function that appends a list of records to that
    place. Each record is a dict with a text `k`, a whole number `t` and a number `v`.
    """
    declared = installed().sources.find(source) if isinstance(source, str) else source
    functions = [a_service_sees_new_records]
    functions += [a_bounded_run_reads_each_record_once] * declared.bounded
    functions += [a_drain_goes_on_from_the_last, uncommitted_records_come_again] * declared.replayable
    return [Check(function, (_Rig(declared, set_up),)) for function in functions]


def sink_checks(sink: str | type[Sink[Any]], set_up: SinkSetUp) -> list[Check]:
    """The checks that a sink, given as a class or by its installed name, must pass. It must be able to `read`.

    `set_up(folder)` is called for each check with an empty temporary folder, and returns the settings, as a pipeline
    file gives them, of a place that holds no results.
    """
    declared = installed().sinks.find(sink) if isinstance(sink, str) else sink
    functions = [results_come_back_as_written, a_failed_bounded_run_writes_nothing, drains_add_to_each_other]
    functions += [bounded_runs_and_drains_never_add_up] * (declared.atomic is not Sink.atomic)
    functions += [an_earlier_owner_is_fenced] * (declared.store is not Sink.store)
    functions += [a_prepared_write_can_be_undone] * (getattr_static(declared, "undo") is not vars(Sink)["undo"])
    return [Check(function, (_Rig(declared, set_up),)) for function in functions]


def a_bounded_run_reads_each_record_once(rig: "_Rig") -> None:
    with rig:
        rig.append(_records(100, 200) + _records(0, 100))  # Out of order, they must be read twice.
        rig.run("bounded")
        rig.expect(200)


def a_drain_goes_on_from_the_last(rig: "_Rig") -> None:
    with rig:
        for start, stop in ((0, 100), (100, 100), (100, 250)):
            rig.append(_records(start, stop))
            rig.run("drain")
            rig.expect(stop)


def uncommitted_records_come_again(rig: "_Rig") -> None:
    with rig:
        rig.append(_records(0, 50))
        rig.run("drain")
        rig.append(_records(50, 100))
        rig.run_and_fail("drain")
        rig.run("drain")
        rig.expect(100)


def a_service_sees_new_records(rig: "_Rig") -> None:
    async def serve() -> None:
        runner = Runner(rig.pipeline("follow"))
        with anyio.fail_after(_PATIENCE_SECONDS):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(runner.run)
                for start in (0, 20):
                    await anyio.to_thread.run_sync(rig.append, _records(start, start + 20))
                    while len(rig.written) < start + 20:  # noqa: ASYNC110
                        await anyio.sleep(0.05)
                runner.stop()

    with rig:
        anyio.run(serve)
        rig.expect(40)


def results_come_back_as_written(rig: "_Rig") -> None:
    with rig:
        rig.append(_records(0, 100))
        for _ in range(2):  # The second run writes the same ids.
            rig.run("bounded")
            rig.expect(100)


def a_failed_bounded_run_writes_nothing(rig: "_Rig") -> None:
    with rig:
        rig.append(_records(0, 10))
        rig.run("bounded")
        rig.append(_records(10, 20))
        rig.run_and_fail("bounded")
        rig.expect(10)


def drains_add_to_each_other(rig: "_Rig") -> None:
    a_drain_goes_on_from_the_last(rig)


def bounded_runs_and_drains_never_add_up(rig: "_Rig") -> None:
    """Either kind of run may be refused after the other. The first drain leaves state, and no result."""
    with rig:
        if (pipeline := rig.pipeline("drain")).sink.connector.atomic(pipeline.context()):
            rig.run("drain")
            rig.append(_records(0, 10))
            for mode in ("bounded", "drain", "bounded"):
                try:
                    rig.run(mode)
                except* UsageError:
                    pass
            rig.expect(10)


def an_earlier_owner_is_fenced(rig: "_Rig") -> None:
    async def compete(pipeline: Pipeline) -> None:
        first, second = (Sinks(pipeline, pipeline.context()) for _ in range(2))
        async with first.opened(None) as one, second.opened(None) as other, one.take(0) as earlier:
            await earlier.commit(Commit({}, {"a": b"1", "b": b"2"}, {}))
            await earlier.commit(Commit({}, {"b": None}, {}))
            async with other.take(0) as later:
                require(await later.load() == {"a": b"1"}, "a new owner must load what was committed")
                with suppress(TaskLostError, StreamkitError):
                    await earlier.commit(Commit({}, {"a": b"stale"}, {}))
                    raise AssertionError("a commit succeeded after the task was taken again")
            async with other.take(0) as later:
                require(await later.load() == {"a": b"1"}, "a fenced commit must change nothing")

    with rig:
        if (pipeline := rig.pipeline("drain")).context().state_holder:  # It may do so only beside certain sources.
            anyio.run(compete, pipeline)


def a_prepared_write_can_be_undone(rig: "_Rig") -> None:
    async def write_and_undo(pipeline: Pipeline, batches: list[Results]) -> None:
        context, sink = pipeline.context(), pipeline.sink.connector
        if sink.atomic(context):
            async with sink.connect(context, batches[0]) as writer:
                prepared = writer.prepare(batches[-1])  # type: ignore[attr-defined]
                prepared.perform()
            for _ in range(2):  # A crash may interrupt the undoing too.
                sink.undo(prepared.note, context.state_folder)

    with rig:
        rig.append(_records(0, 10))
        rig.run("drain")
        rig.append(_records(10, 20))
        batches: list[Results] = []
        anyio.run(Runner(rig.pipeline("bounded").with_sinks(MemorySink(batches), MemorySink(None, "rejected"))).run)
        anyio.run(write_and_undo, rig.pipeline("drain"), batches)
        rig.expect(10)


def _records(start: int, stop: int) -> list[dict[str, Any]]:
    return [{"k": _KEYS[i % len(_KEYS)], "t": _START + i, "v": i + 0.5} for i in range(start, stop)]


class _Echo(Summarizer[ValueSettings]):
    """Writes a row for each record, so that the output shows exactly what was read."""

    name = "echo"
    settings_model = ValueSettings

    @classmethod
    def writes_summaries(cls, settings: Settings) -> bool:
        return False

    @classmethod
    def flat_columns(cls, settings: Settings) -> dict[str, Cell]:
        return {"value": "number"}

    def update(self, records: Records) -> list[Row]:
        return [Row(records.first + i, {"value": value}) for i, value in enumerate(records.data.tolist())]

    def summary(self) -> Summary:
        return Summary(0, {})

    def dump(self) -> State:
        return {}

    def restore(self, state: State) -> None:
        """It has no state."""


class _ListSource(Source["_Rig"]):
    """The other end of a sink's checks."""

    name = "listed"
    settings_model: ClassVar[Any] = Any

    def read(self, split: str, position: int | None, request: ReadRequest) -> Iterator[Part]:
        if records := self.settings.records[position or 0 :]:
            columns = {field: [record[field] for record in records] for field in records[0]}
            yield Part(Table(columns), len(self.settings.records))
        self.settings.fail_if_asked()


class _ListSink(Sink["_Rig"]):
    """The other end of a source's checks."""

    name = "listed"
    settings_model: ClassVar[Any] = Any

    def write(self, results: Results) -> None:
        self.settings.fail_if_asked()
        self.settings.written += results.records


class _Rig:
    """A connector with a list at the other end. As a context manager it gives one check a fresh place."""

    def __init__(self, declared: type[Any], set_up: Callable[[Path], Any]) -> None:
        self._declared, self._set_up, self._is_source = declared, set_up, issubclass(declared, Source)
        self._failing = False

    def __enter__(self) -> Self:
        self._folder, self._name = tempfile.TemporaryDirectory(), f"check-{uuid4().hex[:12]}"
        self.records: list[dict[str, Any]] = []
        self.written: list[Any] = []
        made = self._set_up(Path(self._folder.name))
        self._settings = made[0] if self._is_source else made
        self.append: Append = made[1] if self._is_source else self.records.extend
        return self

    def __exit__(self, *_: object) -> None:
        self._folder.cleanup()

    def fail_if_asked(self) -> None:
        if self._failing:
            raise StreamkitError("a planned failure")

    def pipeline(self, mode: str) -> Pipeline:
        registry, ends = Registry(), [{self._declared.name: self._settings}, {"listed": self}]
        sinks = {installed().sinks[DEFAULT_SINK], _ListSink if self._is_source else self._declared}
        plugin = SimpleNamespace(
            streamkit_summarizers=hookimpl(lambda: [_Echo]),
            streamkit_sources=hookimpl(lambda: [self._declared if self._is_source else _ListSource]),
            streamkit_sinks=hookimpl(lambda: sinks),
        )
        registry.add(plugin, "checks")
        registry.formats = installed().formats
        source, sink = ends if self._is_source else reversed(ends)
        given = {"name": self._name, "source": source, "key": "k", "time": "t", "sink": sink, "http": False}
        given["summaries"] = {"echo": {"type": "echo", "value": "v"}}
        return build(given, Path(self._folder.name, "pipeline.yaml"), live=mode != "bounded", registry=registry)

    def run(self, mode: str) -> None:
        anyio.run(Runner(self.pipeline(mode), drain=True).run)

    def run_and_fail(self, mode: str) -> None:
        self._failing = True
        try:
            self.run(mode)
        except* StreamkitError as errors:
            if not errors.subgroup(lambda error: "a planned failure" in str(error)):
                raise
        else:
            raise AssertionError("the run went on after a failure")
        finally:
            self._failing = False

    def expect(self, count: int) -> None:
        """Asserts that the output has one row for each of the first `count` records, and no other."""
        written = self.written
        if not self._is_source:
            pipeline = self.pipeline("bounded")
            with ResultReader([pipeline], registry=pipeline.registry) as reader:
                written = list(reader.records())
        found = sorted((record.result["value"], record.key) for record in written)
        expected = [(record["v"], record["k"]) for record in _records(0, count)]
        lost, odd = set(expected) - set(found), set(found) - set(expected)
        complaint = f"{len(found)} records came out of {count}; lost: {sorted(lost)[:3]}, unknown: {sorted(odd)[:3]}"
        require(found == expected, complaint)
