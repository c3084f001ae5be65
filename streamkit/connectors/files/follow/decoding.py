"""Decodes a followed file, piece by piece. Where the pieces end makes no difference, nor does a restart."""

import codecs
import io
import json
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, BinaryIO, NoReturn

import numpy as np

from streamkit.api import Format, ReadRequest, Table, UsageError
from streamkit.config.transform import TransformPlan
from streamkit.formats.arrow import Array, content
from streamkit.formats.choice import TEXT_FORMATS, FormatChoice, checked_tables
from streamkit.formats.csv.parser import CsvParser
from streamkit.formats.cutter import Cut, Cutter, Parser
from streamkit.formats.hooks import BundledFormat
from streamkit.formats.json.files import DOCUMENT, JsonParser
from streamkit.transform.fields import count_of
from streamkit.transform.rows import Rows, joined
from streamkit.transform.stage import Transform

_START = 4096


@dataclass(frozen=True)
class Decoding:
    """How the files of one source become rows."""

    plan: TransformPlan
    formats: FormatChoice

    def whole_file_format(self, name: str) -> Format | None:
        """The file's format, if that is a plugin's which can read it only from its start."""
        known = self.formats.by_name(name)
        return known if known and not (isinstance(known, BundledFormat) or known.by_lines) else None

    def from_start(self, reader: Format, file: BinaryIO, name: str, number: int, size: int) -> Iterator[Rows]:
        """All rows of a file in such a format."""
        transform = Transform(self.plan, name, live=True)
        for table in checked_tables(reader, file, self.plan.request(name, size)):
            yield transform.apply(table, number)


class _PluginParser:
    """Shows whole lines to a plugin's format whose lines each stand alone, and keeps the tables that it gives."""

    def __init__(self, reader: Format, request: ReadRequest) -> None:
        self._reader, self._request = reader, replace(request, encoding="utf-8", partial=True)
        self.tables: list[Table] = []

    def state(self) -> dict[str, Any]:
        return {}

    def parse(self, lines: Array, first_line: int, final: bool) -> tuple[None, int]:
        counted, before = 0, first_line - 1
        for table in checked_tables(self._reader, io.BytesIO(content(lines)), self._request) if len(lines) else ():
            numbers = np.arange(count_of(table)) + counted + 1 if table.lines is None else np.asarray(table.lines, int)
            counted += count_of(table) + len(table.malformed)
            malformed = [bad._replace(line=bad.line + before) for bad in table.malformed]
            self.tables.append(replace(table, lines=numbers + before, malformed=malformed))
        return None, len(lines)


class LineDecoder:
    """Turns the next bytes of one file into rows. `state` is what an earlier decoder's `state()` gave."""

    def __init__(self, decoding: Decoding, name: str, state: dict[str, Any] | None = None) -> None:
        self._formats, self._name, state = decoding.formats, name, state or {}
        self._request = decoding.plan.request(name)
        self._transform = Transform(decoding.plan, name, live=True, state=state)
        self._codec_state: int | None = state.get("codec")
        self._format: str | None = state.get("format")
        self._parser: Parser | None = None
        self._cutter: Cutter | None = None
        if self._format:
            self._start(self._formats.find(self._format), state)

    def state(self) -> dict[str, Any]:
        """Plain data, from which a new decoder goes on after the bytes that were consumed."""
        return self._transform.state() | {
            "format": self._format,
            "codec": self._codec_state,
            "parser": deepcopy(self._parser.state()) if self._parser else {},
            "skipping": bool(self._cutter and self._cutter.skipping),
            "unended": bool(self._cutter and self._cutter.unended),
        }

    def decode(
        self, data: bytes, number: int, first_line: int, final: bool, complete: bool = True
    ) -> tuple[Rows | None, int, int]:
        """The whole records in `data`, and the bytes and lines that were consumed. The rest must come again.

        `final` says that no more will be read for now. A last line without its end is then taken if the file is known
        to be `complete`, or if the line is whole JSON. Otherwise it may stop in the middle of a number.
        """
        if not (self._cutter or self._choose(data, final)):
            return None, 0, 0
        cut = self._cut if self._request.encoding == "utf-8" else self._transcode_and_cut
        table, size, lines = cut(data, first_line, final, complete)
        tables = [table] if table else []
        if isinstance(self._parser, _PluginParser):
            tables, self._parser.tables = tables + self._parser.tables, []
        parts = [self._transform.apply(each, number) for each in tables]
        return joined(parts).sort_by("offset") if len(parts) > 1 else next(iter(parts), None), size, lines

    def _choose(self, data: bytes, final: bool) -> bool:
        """Chooses the format, once the file has a first line to tell it by."""
        start = data.removeprefix(codecs.BOM_UTF8).lstrip()[:_START]
        if not start or not (final or len(start) == _START or b"\n" in start or b"\r" in start):
            return False
        self._start(self._formats.of(self._name, data[:_START] if data[:_START].strip() else start), {})
        return True

    def _start(self, reader: Format, state: dict[str, Any]) -> None:
        stored, self._format = state.get("parser"), reader.name
        if not isinstance(reader, BundledFormat):
            self._parser = _PluginParser(reader, self._request)
        elif reader.name not in TEXT_FORMATS:
            self._refuse(f"the format {reader.name}")
        elif reader.name in ("csv", "tsv"):
            self._parser = CsvParser(self._request, live=True, state=stored)
        else:
            self._parser = JsonParser(self._request, stored or None)
        skipping, unended = state.get("skipping", False), state.get("unended", False)
        self._cutter = Cutter(self._parser, self._request.fields, skipping=skipping, unended=unended)

    def _refuse(self, what: str) -> NoReturn:
        raise UsageError(
            f"{self._name}: {what} cannot be followed, since it does not grow by lines; "
            "run without --follow and --drain"
        )

    def _cut(self, data: bytes, first_line: int, final: bool, complete: bool) -> Cut:
        assert self._cutter
        is_json = isinstance(self._parser, JsonParser)
        if is_json and first_line == 1 and DOCUMENT.match(data) and not _is_json(data.partition(b"\n")[0]):
            self._refuse("a JSON array or indented JSON")
        if is_json and final and not data.endswith(b"\n") and _is_json(data.rpartition(b"\n")[2]):
            cut = self._cutter.cut(data, first_line, True)
            self._cutter.unended = False  # Whatever follows is a record of its own.
            return cut
        return self._cutter.cut(data, first_line, final and (complete or not data or data.endswith((b"\n", b"\r"))))

    def _transcode_and_cut(self, data: bytes, first_line: int, final: bool, complete: bool) -> Cut:
        """Bytes that the encoding does not have become one that UTF-8 does not have, and so cost their record."""
        encoding = self._request.encoding
        decoder = codecs.getincrementaldecoder(encoding)("replace")
        if self._codec_state is not None:
            decoder.setstate((b"", self._codec_state))
        try:
            text = decoder.decode(data, final and complete).encode().replace("\ufffd".encode(), b"\xff")
        except UnicodeError as error:
            raise UsageError(f"{self._name}: the text is not {encoding}: {error}; check encoding") from None
        table, size, lines = self._cut(text, first_line, final, complete)
        if not size and not (final and complete):
            return Cut(table, 0, lines)
        pending, self._codec_state = decoder.getstate()
        rest = text[size:].decode(errors="replace").encode(encoding, "replace")
        return Cut(table, len(data) - len(pending) - len(rest) + len("".encode(encoding)), lines)


def _is_json(line: bytes) -> bool:
    """Whether the line is a whole object or array."""
    try:
        return line.rstrip().endswith((b"}", b"]")) and json.loads(line) is not None
    except (ValueError, RecursionError):
        return False
