"""Registers files as a source and a sink. Readers and encoders are imported only when a pipeline runs."""

import glob
import os
import re
from collections.abc import AsyncIterator, Callable, Hashable, Iterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, WrapValidator

from streamkit.api import (
    Context,
    Coordinator,
    LocalPath,
    Results,
    Role,
    Sink,
    Source,
    Staged,
    UsageError,
    Writer,
    hookimpl,
)
from streamkit.api.section import PathText, is_stream, listed
from streamkit.output.formats import format_of, known_format
from streamkit.s3 import S3Path, located

if TYPE_CHECKING:
    from streamkit.connectors.bounded import BrowsableInput

STREAMKIT_API = 1

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")


class FilesSource(Source[list[Path]]):
    """A path, folder, glob or list of them, local or on s3://. `-` is standard input."""

    name = "file"
    settings_model = Annotated[
        list[Annotated[PathText, AfterValidator(located)]],
        Field(min_length=1),
        BeforeValidator(listed, json_schema_input_type=str | list[str]),
    ]

    def __str__(self) -> str:
        return ", ".join(map(str, self.settings))

    def places(self, context: Context) -> Mapping[Hashable, str]:
        return {os.path.realpath(context.folder / entry): str(entry) for entry in self.settings}

    def identity(self) -> dict[str, Any]:
        return {"file": sorted(map(str, self.settings))}

    def check(self, context: Context) -> None:
        if remote := [entry for entry in self.settings if isinstance(entry, S3Path)]:
            _require_bounded(remote[0], context)
        elif any(glob.has_magic(str(entry)) or (context.folder / entry).is_dir() for entry in self.settings):
            from streamkit.connectors.files.listing import list_files

            list_files(context)  # This refuses an entry that would take in the output.

    def browse(self, context: Context) -> "BrowsableInput":
        from streamkit.connectors.files.source import FileSource

        return FileSource(context)

    @asynccontextmanager
    async def connect(self, context: Context) -> AsyncIterator[Coordinator]:
        if context.mode == "bounded":
            from streamkit.connectors.bounded import BoundedCoordinator

            with self.browse(context) as files:
                yield BoundedCoordinator(files)
        else:
            from streamkit.connectors.files.follow import FollowedFiles

            yield FollowedFiles(context)


def _require_bounded(path: S3Path, context: Context) -> None:
    if context.mode != "bounded":
        raise UsageError(
            f"{path} is on S3, where objects cannot be followed or appended to; that takes a bounded run, and "
            "not --follow, --drain or an unbounded source"
        )


def _target(given: Any, local: Callable[[Any], Path | None]) -> Path | None:
    if isinstance(given, str | Path) and isinstance(path := located(Path(given)), S3Path):
        return path
    if isinstance(given, str) and (url := _URL.match(given)):
        raise ValueError(f"streamkit cannot write to {url[0]} addresses; name a local file, or one on s3://")
    return local(None if str(given) == "-" else given)


def _writable(path: Path | None) -> Path | None:
    if not (path and is_stream(path)):
        format_of(path)
    return path


class FileSink(Sink[Path | None]):
    """A .jsonl, .csv, .tsv, .parquet or .geojson file. `-` is standard output; for rejected records, standard error."""

    name = "file"
    settings_model = Annotated[LocalPath | None, WrapValidator(_target), AfterValidator(_writable)]

    def __init__(self, settings: Path | None, role: Role = "results", flat: bool = False) -> None:
        self.format = (settings and known_format(settings)) or "jsonl"
        self.tabular = self.format != "jsonl"
        self.commit_seconds = 30 if self.format in ("parquet", "geojson") else 0  # Each commit writes a file anew.
        self.path = None if settings is None or is_stream(settings) else settings
        """The regular file, or `None` for a standard stream, a pipe or a device."""
        super().__init__(settings, role, flat)

    def __str__(self) -> str:
        return str(self.settings or ("standard error" if self.role == "rejected" else "standard output"))

    def places(self, context: Context) -> Mapping[Hashable, str]:
        shared = self.settings in (None, Path(os.devnull))
        return {} if shared else {os.path.realpath(str(self.settings)): str(self)}

    def check(self, context: Context) -> None:
        if isinstance(self.path, S3Path):
            _require_bounded(self.path, context)
        if self.format == "geojson":
            from streamkit.output.geojson import check_mappable

            if self.role != "results":
                raise UsageError("only results can be written as GeoJSON; end the name in .jsonl, .csv or .parquet")
            check_mappable(context.plan.summaries)

    def stored_bytes(self) -> int | None:
        return self.path.stat().st_size if self.path and self.path.is_file() else None

    def beside(self) -> Path | None:
        return self.path and self.path.parent / f"{self.path.stem}.rejected.jsonl"

    def atomic(self, context: Context) -> bool:
        return self.path is not None and context.state_holder is None

    def read(self, context: Context) -> Iterator[Any]:
        return iter([self.path]) if self.path else super().read(context)

    @asynccontextmanager
    async def connect(self, context: Context, empty: Results) -> AsyncIterator[Writer]:
        from streamkit.connectors.files.writers import appending

        with appending(self, context, empty) as writer:
            yield writer

    @asynccontextmanager
    async def stage(self, context: Context, empty: Results) -> AsyncIterator[Staged]:
        from streamkit.connectors.files.writers import staging

        with staging(self, empty) as staged:
            yield staged

    @classmethod
    def undo(cls, note: Any, state_folder: Path) -> None:
        from streamkit.connectors.files.changes import undo

        undo(note, state_folder)


@hookimpl
def streamkit_sources() -> list[type[Source[Any]]]:
    return [FilesSource]


@hookimpl
def streamkit_sinks() -> list[type[Sink[Any]]]:
    return [FileSink]


@hookimpl
def streamkit_warm_ups() -> list[Any]:
    from streamkit.output.json_records import json_output

    return [json_output]
