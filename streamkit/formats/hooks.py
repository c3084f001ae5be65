"""The bundled formats. Their readers import Arrow, so they are loaded only when a file is read."""

from collections.abc import Iterator
from importlib import import_module
from typing import BinaryIO, cast

from streamkit.api import Format, ReadRequest, Table, hookimpl

STREAMKIT_API = 1


class _Bundled(Format):
    def __init__(self, name: str, suffixes: tuple[str, ...], module: str) -> None:
        self.name, self.suffixes, self._module = name, suffixes, module

    def read(self, file: BinaryIO, request: ReadRequest) -> Iterator[Table]:
        return cast("Iterator[Table]", import_module(f"streamkit.formats.{self._module}").read(file, request))


@hookimpl
def streamkit_formats() -> list[Format]:
    return [
        _Bundled("csv", (".csv",), "csv.parser"),
        _Bundled("tsv", (".tsv", ".tab"), "csv.parser"),
        _Bundled("jsonl", (".jsonl", ".ndjson"), "json.files"),
        _Bundled("json", (".json",), "json.files"),
        _Bundled("parquet", (".parquet", ".pq"), "parquet"),
    ]
