"""Which format a file has."""

import re
from pathlib import PurePath

from streamkit.api import Format, UsageError
from streamkit.config.pipeline import Pipeline

COMPRESSED = (".gz", ".gzip", ".zst", ".zstd")
_FOREIGN = {
    rb"PK\x03\x04": "a zip archive or an Excel workbook; unpack it, or save the sheet as CSV",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook; save the sheet as CSV",
    rb"(?s).{257}ustar(?:\x0000|  \x00)": "a tar archive; unpack it, and name the folder",
    rb"BZh\d1AY": "compressed with bzip2; unpack it, or use gzip or zstd",
    rb"\xfd7zXZ": "compressed with xz; unpack it, or use gzip or zstd",
    rb"Obj\x01": "an Avro container; convert it to Parquet or JSON Lines",
    rb"ARROW1\x00": "an Arrow or Feather file; convert it to Parquet",
    rb"SQLite format 3\x00": "a SQLite database; export the table as CSV",
}


def by_name(pipeline: Pipeline, name: str) -> Format | None:
    """The format that the pipeline sets, or that the file's name implies."""
    formats = pipeline.registry.formats
    if pipeline.source.format:
        return formats.find(pipeline.source.format)
    path = PurePath(name.lower())
    plain = path.stem if path.suffix in COMPRESSED else path.name
    found = [known for known, offers in formats.by_name.items() if any(plain.endswith(f.suffixes) for _, f in offers)]
    if len(found) > 1:
        raise UsageError(f"{name}: the formats {' and '.join(found)} both claim this name; set format")
    return formats[found[0]] if found else None


def by_content(start: bytes) -> str:
    """The name of the bundled format that begins like this."""
    if start.startswith(b"PAR1"):
        return "parquet"
    return "jsonl" if re.match(rb'(?:\xef\xbb\xbf)?\s*(?:\{\s*["}]|\[\s*[{\]])', start) else "csv"


def refuse_foreign(name: str, start: bytes) -> None:
    """Names the kinds of file that people often try, and that would otherwise fail as text in a wrong encoding."""
    for magic, kind in _FOREIGN.items():
        if re.match(magic, start):
            raise UsageError(f"{name}: this is {kind}")
