"""Chooses a file's format, and holds that format's reader to its contract."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import BinaryIO

from streamkit.api import Format, ReadRequest, StreamkitError, Table, UsageError
from streamkit.contracts import ContractError, validated_table
from streamkit.formats.hooks import BundledFormat, streamkit_formats
from streamkit.registry import explained
from streamkit.registry.discovery import Offers

TEXT_FORMATS = ("csv", "tsv", "json", "jsonl")
_BUNDLED = {each.name: each for each in streamkit_formats()}
_COMPRESSED = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz", ".zip")
_BINARY = {
    rb"PAR1": "parquet",
    rb"ARROW1\x00|FEA1|\xff{4}": "arrow",
    rb"Obj\x01": "avro",
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "excel",
    rb"\x93NUMPY": "npy",
}
_CONVERT = "; convert it to Parquet or CSV"
_FOREIGN = {
    rb"(?s).{257}ustar(?:\x0000|  \x00)": "a tar archive; unpack it, and name the folder",
    rb"7z\xbc\xaf|Rar!\x1a|\x04\x22\x4d\x18": "packed with 7-Zip, RAR or LZ4; unpack it, or use gzip or zstd",
    rb"\x1f\x8b|\x28\xb5\x2f\xfd": "compressed twice; unpack it once",
    rb"SQLite format 3\x00": "a SQLite database; export the table as CSV",
    rb"(?s).{8}DUCK[\x00-\x7f]\x00": "a DuckDB database; export the table as Parquet",
    rb"\x89HDF|CDF[\x01\x02\x05]": "an HDF5 or NetCDF file" + _CONVERT,
    rb"ORC[\x00-\x1f]": "an ORC file" + _CONVERT,
    rb"MATLAB \d.\d MAT": "a MATLAB file" + _CONVERT,
    rb"\x80[\x02-\x05]": "a Python pickle, which could run code and so is never read" + _CONVERT,
    rb"%PDF-": "a PDF document; export its table as CSV",
    rb"(?i)(?:\xef\xbb\xbf)?\s*<(?:\?xml|!doctype|html|table)\b": "HTML or XML; open it, and save the table as CSV",
}
_CONTROL_BYTES = frozenset([*range(1, 9), *range(14, 26)])


@dataclass(frozen=True)
class FormatChoice:
    """Chooses among the installed formats. `setting` is the source's `format`, if it has one."""

    formats: Offers[Format]
    setting: str | None
    encoding: str

    def find(self, name: str) -> Format:
        """The format of that name. The bundled ones need not be registered to be told by their bytes."""
        return _BUNDLED[name] if name in _BUNDLED and name not in self.formats else self.formats.find(name)

    def by_name(self, name: str) -> Format | None:
        """The format that is set, or that the file's name implies. A plugin's takes a suffix from a binary one."""
        if self.setting:
            return self.formats.find(self.setting)
        path = PurePath(name.lower())
        plain = path.stem if path.suffix in _COMPRESSED else path.name
        offers = self.formats.by_name.items()
        found = [known for known, offered in offers if any(plain.endswith(each.suffixes) for _, each in offered)]
        found = [known for known in found if known not in _BINARY.values()] or found
        if len(found) > 1:
            raise UsageError(f"{name}: the formats {' and '.join(found)} both claim this name; set format")
        return self.formats[found[0]] if found else None

    def of(self, name: str, start: bytes) -> Format:
        """The format of a file that begins with `start`, once unpacked. Among the bundled ones, the bytes decide."""
        known = self.by_name(name)
        if known and not isinstance(known, BundledFormat):
            return known
        if binary := next((each for magic, each in _BINARY.items() if re.match(magic, start)), None):
            return self.find(binary)
        _refuse_foreign(name, start, self.encoding)
        if known and known.name != "excel":  # Many programs call their tab-separated text .xls.
            return known
        text = start if self.encoding == "utf-8" else start.decode(self.encoding, "replace").encode()
        return self.find("jsonl" if re.match(rb'(?:\xef\xbb\xbf)?\s*(?:\{\s*["}]|\[\s*[{\]])', text) else "csv")


def checked_tables(reader: Format, file: BinaryIO, request: ReadRequest) -> Iterator[Table]:
    """The file's tables. A fault of the reader itself becomes an error that names the format."""
    try:
        yield from map(validated_table, reader.read(file, request))
    except Exception as error:
        if isinstance(error, StreamkitError | OSError) and not isinstance(error, ContractError):
            raise
        raise StreamkitError(f"{request.name}: the format {reader.name} failed: {explained(error)}") from error


def _refuse_foreign(name: str, start: bytes, encoding: str) -> None:
    """Names the kinds of file that would otherwise fail as text in a wrong encoding."""
    for magic, kind in _FOREIGN.items():
        if re.match(magic, start):
            raise UsageError(f"{name}: this is {kind}")
    wide = encoding.startswith(("utf-16", "utf-32")) or start.startswith((b"\xff\xfe", b"\xfe\xff"))
    if not wide and len(_CONTROL_BYTES.intersection(start[:512])) > 5:
        raise UsageError(f"{name}: this is a binary file in no format that is installed, or it is damaged{_CONVERT}")
