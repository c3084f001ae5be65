"""The `source` and `time` sections: where records are, and how they are spelt."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PrivateAttr, ValidationInfo, model_validator

from streamkit.api import FieldName
from streamkit.config.kafka import KafkaSource
from streamkit.config.section import PathText, Section, listed

KAFKA_KEY = "kafka.key"
KAFKA_TIMESTAMP = "kafka.timestamp"


class Source(Section):
    file: Annotated[
        list[PathText], Field(min_length=1), BeforeValidator(listed, json_schema_input_type=str | list[str])
    ] = Field([], description="A path, folder, glob or list of them. `-` is standard input.")
    kafka: KafkaSource | None = None
    format: str | None = Field(None, description="csv, jsonl, json, parquet or a plugin's, if the name does not tell.")
    delimiter: str | None = Field(None, description="The character between cells.")
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark.")
    encoding: str = Field("utf-8", description="The text encoding, such as cp1252 or utf-16.")
    columns: list[FieldName] | None = Field(None, description="The names of the fields of a file without a header.")
    missing_values: Annotated[list[str], BeforeValidator(listed, json_schema_input_type=list[str | float])] = Field(
        [], description="More markers of a missing value, such as -999."
    )
    _folder: Path = PrivateAttr(Path())

    @property
    def folder(self) -> Path:
        """What `file` is relative to. Kept apart, since its name may hold characters that a glob would read."""
        return self._folder

    @model_validator(mode="after")
    def _one_place(self, info: ValidationInfo) -> Self:
        if bool(self.file) == bool(self.kafka):
            raise ValueError("give either file or kafka")
        self._folder = Path(info.context or "")
        return self


class Time(Section):
    field: Annotated[
        list[FieldName],
        Field(min_length=1, max_length=2),
        BeforeValidator(listed, json_schema_input_type=str | list[str]),
    ] = Field(description="A field, kafka.timestamp, or a date field and a time field.")
    format: str | None = Field(None, description="A strptime format, such as %d/%m/%Y %H:%M.")
    unit: Literal["s", "ms", "us", "µs", "ns"] | None = Field(None, description="Of epoch numbers; by default by size.")
    timezone: str | None = Field(None, description="Of times that name none, such as Europe/Berlin; by default UTC.")

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, given: Any) -> Any:
        return given if isinstance(given, dict) else {"field": given}
