"""The source files from which a kernel is compiled, so that its cached code goes stale when any of them changes."""

import hashlib
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

_IMPORT = re.compile(r"^[ \t]*(?:from +(\.*)([\w.]*) +)?import +(\([^)]*\)|(?:.*\\\n)*.*)", re.MULTILINE)
_STREAMKIT = Path(__file__).parents[1]

_defined: set[tuple[Path, str]] = set()
"""The file and the name of each kernel so far."""


class Sources(NamedTuple):
    """A kernel's module, and all that it imports from its own package or from streamkit, however indirectly."""

    digest: bytes
    """A hash of the files' contents."""
    import_numba: bool
    """Whether any of the files imports numba itself."""


class _Module(NamedTuple):
    """What is known of one source file."""

    digest: bytes
    imported: frozenset[Path]
    imports_numba: bool


@cache
def sources_of(function: Callable[..., Any]) -> Sources:
    """The sources as they were when the function was made a kernel, whatever has become of the files since."""
    file = Path(function.__code__.co_filename)
    if (file, function.__qualname__) in _defined:  # Its module was run again, as a notebook does after an edit.
        for forget in (_defined.clear, _sources.cache_clear, _module.cache_clear):
            forget()
    _defined.add((file, function.__qualname__))
    top = sys.modules.get(function.__module__.partition(".")[0])
    return _sources(file, Path(next(iter(getattr(top, "__path__", ())), file)))


@cache
def _sources(file: Path, package: Path) -> Sources:
    modules: dict[Path, _Module] = {}
    waiting = {file}
    while waiting:
        file = waiting.pop()
        modules[file] = _module(file, package)
        waiting |= modules[file].imported - modules.keys()
    digest = hashlib.sha256(b"".join(sorted(module.digest for module in modules.values()))).digest()
    return Sources(digest, any(module.imports_numba for module in modules.values()))


@cache
def _module(file: Path, package: Path) -> _Module:
    """Reads a file's import statements. `streamkit.api` is left out of what they name, as it holds no kernel."""
    content, files, imports_numba = file.read_bytes(), set(), False
    for dots, module, names in _IMPORT.findall(content.decode("utf-8", "replace").replace("\r\n", "\n")):
        for name in re.findall(r"[\w.*]+", re.sub(r"#.*|\bas +\w+", "", names)):
            parts = f"{module}.{name}".strip(".").split(".")
            imports_numba |= parts[0] == "numba"
            roots = (
                [file.parents[len(dots) - 1]]
                if dots
                else [p.parent for p in (package, _STREAMKIT) if p.stem == parts[0]]
            )
            places = (root.joinpath(*parts[:size]) for root in roots for size in (len(parts), len(parts) - 1))
            sources = (path for place in places for path in (place / "__init__.py", Path(f"{place}.py")))
            if (source := next(filter(Path.is_file, sources), None)) and source.parent != _STREAMKIT / "api":
                files.add(source)
    return _Module(hashlib.sha256(content).digest(), frozenset(files), imports_numba)
