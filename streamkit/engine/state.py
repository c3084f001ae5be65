"""An engine's state as named entries, of which a commit writes a few. `docs/state-format.md` describes them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from streamkit.api import Settings, State, UsageError
from streamkit.codec import DamagedStateError, seal, unreadable_state, unseal
from streamkit.config.problems import checked_settings
from streamkit.engine.changelog import Changelog, Changes
from streamkit.engine.executor import Executor
from streamkit.engine.keys import KeyedState
from streamkit.engine.migration import migrate
from streamkit.engine.operator import Backlog, Operator, conditions, shape_of
from streamkit.engine.plan import EnginePlan
from streamkit.output import RecordBuilder
from streamkit.registry import Kind

MANIFEST = "engine"
_CLOCK_WRITES = 16
"""While only time passes, the clocks are stored so often within `idle`, or restarts could keep a silent key open."""


@dataclass(slots=True)
class _Stored:
    """What is stored of one operator."""

    prefix: str
    logs: dict[str, Changelog]
    described: tuple[int, int] | None = None
    """The numbers of settings and of fields that its entry lists."""
    backlogs: set[str] = field(default_factory=set)
    serial: int = 0
    """Numbers the entries of its backlogs."""


class EngineState:
    """The keys and operators of an engine, restored from entries and stored into them.

    A stored summary that the pipeline has changed or lost comes back too, and its series end at once.
    """

    def __init__(self, plan: EnginePlan, executor: Executor, stored: Mapping[str, bytes]) -> None:
        self._plan, self._executor = plan, executor
        self.keys = KeyedState(plan)
        self.operators: list[Operator] = []
        self._keys_log = Changelog("keys", self.keys.table)
        self._stored: dict[Operator, _Stored] = {}
        self._obsolete: list[str] = []
        self._gathered: dict[str, int] = {}
        try:
            if any(name == MANIFEST or name.startswith(("keys/", "s/")) for name in stored):
                self._read(unseal(stored[MANIFEST]), stored)
            else:
                self._obsolete = migrate(stored, self.keys, self.type_of, self.operator_for)
        except (DamagedStateError, KeyError) as error:
            cause = f"the entry {error} is absent" if isinstance(error, KeyError) else error
            raise unreadable_state(cause) from error
        self._stored_clock = int(self.keys.clocks.max())
        current = []
        for spec in plan.summaries.values():
            current.append(self.operator_for(spec.name, spec.kind, conditions(spec), spec.settings))
            current[-1].spec, current[-1].gathered = spec, self._gathered.get(spec.name, 0)
        self.operators = [operator for operator in self.operators if not operator.spec] + current
        for operator in self.operators:
            operator.series.retire_changed(operator.spec)

    def type_of(self, summary: str, name: str, written: list[dict[str, Any]]) -> tuple[Kind, list[Settings]]:
        """The type and the settings that stored state names."""
        registry = self._plan.registry
        try:
            kind = registry.types.find(name)
            return kind, [checked_settings(registry, kind, settings) for settings in written]
        except UsageError as error:
            raise UsageError(
                f"cannot read the stored state of the summary {summary!r}: {error}; "
                "install the plugin that wrote it, or start anew with `streamkit reset`"
            ) from error

    def operator_for(
        self, name: str, kind: Kind, where: dict[str, Any], settings: Settings, prefix: str | None = None
    ) -> Operator:
        """The operator whose tables can hold such series, which is made if there is none."""
        for operator in self.operators:
            if (operator.name, operator.kind, operator.where, operator.shape) == (
                name,
                kind,
                where,
                shape_of(settings),
            ):
                return operator
        builder = RecordBuilder(replace(self._plan.output, kinds={name: kind}))
        operator = Operator((name, kind, where), settings, (self._plan, self.keys, self._executor, builder))
        taken = {stored.prefix for stored in self._stored.values()}
        prefix = prefix or next(f"s/{number}" for number in range(len(taken) + 1) if f"s/{number}" not in taken)
        logs = {table: Changelog(f"{prefix}/{table}", rows) for table, rows in operator.tables.items()}
        self._stored[operator] = _Stored(prefix, logs)
        self.operators.append(operator)
        return operator

    def changes(self) -> Changes:
        changes: Changes = dict.fromkeys(self._obsolete)
        self._obsolete = []
        summaries = {self._stored[operator].prefix: self._write(operator, changes) for operator in self.operators}
        manifest = {
            "splits": self.keys.splits,
            "clocks": self.keys.clocks,
            "gathered": {operator.name: operator.gathered for operator in self.operators if operator.spec},
            "keys": self._keys_log.write(changes),
            "summaries": {prefix: summary for prefix, summary in summaries.items() if summary},
        }
        clock = int(self.keys.clocks.max())
        if changes or (self.keys.table.count and (clock - self._stored_clock) * _CLOCK_WRITES >= self._plan.idle):
            changes[MANIFEST], self._stored_clock = seal(manifest), clock
        return changes

    def _write(self, operator: Operator, changes: Changes) -> State | None:
        """Adds an operator's changes, and returns its part of the manifest, or `None` if it holds nothing."""
        stored, series = self._stored[operator], operator.series
        operator.summarizers.store(stored.prefix, changes)
        logs = {name: log.write(changes) for name, log in stored.logs.items()}
        for backlog in operator.backlogs:
            if backlog.entry is None:
                backlog.entry, stored.serial = f"{stored.prefix}/backlogs/{stored.serial}", stored.serial + 1
                changes[backlog.entry] = seal([backlog.columns, backlog.on_time, backlog.late])
        backlogs = {backlog.entry: backlog.done for backlog in operator.backlogs if backlog.entry}
        changes |= dict.fromkeys(stored.backlogs - backlogs.keys())
        stored.backlogs = set(backlogs)
        described = (len(series.variants), len(series.fields)) if series.table.count else None
        if described != stored.described:
            settings = [variant.written for variant in series.variants]
            content: State = {"name": operator.name, "type": operator.kind.name, "where": operator.where}
            content |= {"settings": settings, "fields": series.fields}
            changes[stored.prefix], stored.described = seal(content) if described else None, described
        if not described:
            return None
        return {"logs": logs, "backlogs": backlogs, "serial": stored.serial}

    def _read(self, manifest: State, stored: Mapping[str, bytes]) -> None:
        self.keys.splits, self.keys.clocks, self._gathered = (
            manifest[name] for name in ("splits", "clocks", "gathered")
        )
        self._keys_log.read(manifest["keys"], stored)
        self.keys.table.rebuild()
        for prefix, summary in manifest["summaries"].items():
            content = unseal(stored[prefix])
            kind, variants = self.type_of(content["name"], content["type"], content["settings"])
            operator = self.operator_for(content["name"], kind, content["where"], variants[0], prefix)
            kept, series = self._stored[operator], operator.series
            series.restore_variants(variants)
            series.labels_of(content["fields"])
            kept.described, kept.serial = (len(variants), len(series.fields)), summary["serial"]
            for name, bookmark in summary["logs"].items():
                kept.logs[name].read(bookmark, stored)
            for entry, done in summary["backlogs"].items():
                columns, on_time, late = unseal(stored[entry])
                operator.backlogs.append(Backlog(columns, on_time, late, done, entry))
                kept.backlogs.add(entry)
            operator.summarizers.restore_all(prefix, stored)
