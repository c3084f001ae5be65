"""The files that `source.file` stands for."""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from streamkit.api import Context, StreamkitError, UsageError
from streamkit.s3 import S3Path

STDIN = Path("-")
_MAGIC = re.compile(r"[*?[]")
_NOT_DATA = re.compile(
    r"([._]|~\$).*|.*(~|\.(tmp|temp|part|partial|crdownload|swp|crc|lock|ya?ml|md))|thumbs\.db", re.I
)
"""What a folder holds besides records: hidden, unfinished and marker files, pipelines and notes."""
_WORKING = re.compile(r"\.(?!\.$).+|_[^=]*")
"""The folders that Spark and Hadoop pass over, such as `_temporary`. A name with `=` is a partition."""
_TABLE_LOGS = {"_delta_log": "a Delta Lake table", ".hoodie": "a Hudi table"}
_ICEBERG = "an Iceberg table"


def list_files(context: Context, *, required: bool = False) -> list[Path]:
    """The files that exist now, each once: in the order of the list, and by name within a folder or glob.

    If they are `required`, an entry without any is a `UsageError`.
    """
    found: dict[str, Path] = {}
    real_folder, state = cache(os.path.realpath), os.path.realpath(context.state_folder) + os.sep
    for entry in context.source.settings:
        paths = _expand(context, entry)
        if required and not paths:
            path = context.folder / entry
            cause = "the folder holds no files of records" if path.is_dir() else "there is no such file"
            raise UsageError(f"{path}: {cause}; check the source's path")
        for path in paths:
            real = os.path.realpath(path) if path.is_symlink() else f"{real_folder(path.parent)}{os.sep}{path.name}"
            if not real.startswith(state):
                found.setdefault(real, path)
    return list(found.values())


def _expand(context: Context, entry: Path) -> list[Path]:
    """The files of one entry. Raises `UsageError` if it would take in the pipeline's own output."""
    if entry == STDIN:
        return [STDIN]
    if isinstance(entry, S3Path):
        return _objects(context, entry)
    folder = context.folder
    path = folder / entry
    if path.is_dir():
        _refuse_outputs(context, entry, path, ("**", "*"))
        matched = list(_walk(path))
    elif path.exists() or not _MAGIC.search(str(entry)):
        matched = [path] if path.exists() else []
    else:
        fixed = next(index for index, part in enumerate(entry.parts) if _MAGIC.search(part))
        _refuse_outputs(context, entry, folder.joinpath(*entry.parts[:fixed]), entry.parts[fixed:])
        names = glob.glob(str(entry), root_dir=folder, recursive=True)  # noqa: PTH207 (pathlib's takes hidden files)
        takes_all = entry.name.endswith("*")
        names = [name for name in names if not _in_working_folder(Path(name), entry)]
        matched = [folder / name for name in names if not (takes_all and _NOT_DATA.fullmatch(Path(name).name))]
        matched = [path for path in matched if path.is_file()]
    if matched != [path]:
        _refuse_tables({path.absolute().parent for path in matched})
    for role, output in _outputs(context):
        if not isinstance(output, S3Path) and output.exists() and any(_same(output, path) for path in matched):
            raise UsageError(f"the source {entry} takes in {output}, the file of {role}; write somewhere else")
    return sorted(matched, key=_natural)


def _objects(context: Context, entry: S3Path) -> list[Path]:
    """The objects of one entry, by the rules for files. One listing of the prefix before any wildcard finds them."""
    fixed = next((index for index, part in enumerate(entry.parts) if _MAGIC.search(part)), None)
    if fixed == 1:
        raise UsageError(f"{entry}: a bucket's name cannot have a wildcard")
    if entry.is_file():
        return [entry]
    base, pattern = S3Path(*entry.parts[:fixed]), ("**", "*") if fixed is None else entry.parts[fixed:]
    _refuse_outputs(context, entry, base, pattern)
    listed = base.objects(recursive=len(pattern) > 1 or "**" in pattern)
    matched: list[Path] = [
        path
        for path in listed
        if _fits(below := path.parts[len(base.parts) :], pattern)
        and not _in_working_folder(Path(*below), Path(*pattern))
        and not (pattern[-1].endswith("*") and _NOT_DATA.fullmatch(path.name))
    ]
    for above in (S3Path(*base.parts[:end]) for end in range(2, len(base.parts) + 1)):
        with suppress(StreamkitError):  # Credentials may be good for one prefix only.
            listed += [above / name / "log" for name in _TABLE_LOGS if (above / name).is_dir()]
            listed += (above / "metadata").objects(recursive=False)
    folders = {folder for parent in {path.parent for path in matched} for folder in (parent, *parent.parents)}
    for path in listed:
        iceberg = path.parent.name == "metadata" and ".metadata.json" in path.name
        if (kind := _ICEBERG if iceberg else _TABLE_LOGS.get(path.parent.name)) and path.parent.parent in folders:
            raise _table_error(path.parent.parent, kind)
    return sorted(matched, key=_natural)


def _walk(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        """A folder that has just gone holds no records, and neither does the one that a volume keeps for repairs."""
        if not isinstance(error, FileNotFoundError) and Path(error.filename).name != "lost+found":
            raise UsageError(f"{error.filename}: cannot list the folder: {error.strerror}") from None

    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not _WORKING.fullmatch(name)]
        paths = (Path(parent, name) for name in names if not _NOT_DATA.fullmatch(name))
        yield from filter(Path.is_file, paths)


def _in_working_folder(path: Path, pattern: Path) -> bool:
    """Whether a wildcard has led into a folder of unfinished files. One that the pattern spells out is wanted."""
    return any(
        _WORKING.fullmatch(name) and not any(part[0] == name[0] and fnmatchcase(name, part) for part in pattern.parts)
        for name in path.parent.parts
    )


def _refuse_tables(folders: set[Path]) -> None:
    """Refuses a lakehouse table, whose files include rows that were deleted, replaced or never committed."""
    for folder in {parent for each in folders for parent in (each, *each.parents)}:
        for name, kind in _TABLE_LOGS.items():
            if os.path.isdir(folder / name):  # noqa: PTH112 (pathlib's may raise)
                raise _table_error(folder, kind)
        if glob.glob("metadata/*.metadata.json*", root_dir=folder):  # noqa: PTH207
            raise _table_error(folder, _ICEBERG)


def _table_error(folder: Path, kind: str) -> UsageError:
    return UsageError(
        f"{folder} is {kind}, and only its log tells which of its files count; export the table to Parquet "
        "with a program that reads the log, such as DuckDB or Spark, or name single files"
    )


def _natural(path: Path) -> list[str]:
    """The key by which paths are sorted, so that `part-2` comes before `part-10`."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), part) for part in path.parts] + [str(path)]


def _same(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other)
    except OSError:  # A followed file may be rotated away at any moment.
        return False


def _outputs(context: Context) -> list[tuple[str, Path]]:
    own = ((role, sink.settings) for role, sink in context.sinks.items() if sink.name == "file")
    return [("sink" if role == "results" else role, path) for role, path in own if path]


def _refuse_outputs(context: Context, entry: Path, base: Path, pattern: tuple[str, ...]) -> None:
    """Refuses a pattern that fits the name of an output, even before that output exists."""
    for role, output in _outputs(context):
        target, base = output.resolve(), base.resolve()
        if target.is_relative_to(base) and _fits(target.relative_to(base).parts, pattern):
            raise UsageError(f"the source {entry} would take in {output}, the file of {role}; write somewhere else")


def _fits(parts: tuple[str, ...], pattern: tuple[str, ...]) -> bool:
    if not parts or not pattern:
        return not parts and set(pattern) <= {"**"}
    hidden = parts[0].startswith(".") and not pattern[0].startswith(".")
    if pattern[0] == "**":
        return _fits(parts, pattern[1:]) or (not hidden and _fits(parts[1:], pattern))
    return not hidden and fnmatchcase(parts[0], pattern[0]) and _fits(parts[1:], pattern[1:])
