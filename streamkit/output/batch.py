"""The batches of output that sinks get."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from streamkit.api import Cell, Results, Role
from streamkit.output.flat import FlatRows, declared_columns, flat_dicts
from streamkit.output.json import to_json, to_json_lines
from streamkit.output.json_records import encoded
from streamkit.output.plan import OutputPlan

_SAMPLE = 7


class ResultBatch(Results):
    """Some output of one pipeline: `OutputRecord`s, or the dicts of rejected records or of metrics."""

    def __init__(self, plan: OutputPlan, role: Role, records: Sequence[Any] = ()) -> None:
        self.plan, self.role, self.records = plan, role, records

    @property
    def columns(self) -> dict[str, Cell]:
        return declared_columns(self.plan, self.role)

    @cached_property
    def flat_rows(self) -> FlatRows:
        return FlatRows(self.plan, self.role, self.records)

    def dicts(self, flat: bool = False) -> list[dict[str, Any]]:
        if flat:
            return flat_dicts(self.plan, self.role, self.records)
        return [record.as_dict() for record in self.records] if self.role == "results" else list(self.records)

    def json_lines(self, flat: bool = False) -> bytes:
        if self.role == "results" and not flat:
            return b"".join(encoded(self.records))
        return to_json_lines(self.dicts(flat))

    def messages(self, flat: bool = False) -> tuple[list[str | None], list[bytes]]:
        if self.role == "results" and not flat:
            lines = [line for part in encoded(self.records) for line in bytes(part).split(b"\n")[:-1]]
            return [record.key for record in self.records], lines
        dicts = self.dicts(flat)
        return [each.get("key") for each in dicts], list(map(to_json, dicts))

    def table(self, columns: Mapping[str, Cell] | None = None) -> Any:
        return self.flat_rows.table(columns or self.columns)

    def estimated_bytes(self) -> int:
        sample = self.records[:: len(self) // _SAMPLE + 1]
        return sum(len(to_json(record)) + 1 for record in sample) * len(self) // max(1, len(sample))
