"""The input and the output of the commands that read written results."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from streamkit.api import UsageError
from streamkit.output.formats import known_format
from streamkit.output.staging import StagedFile
from streamkit.results.reader import ResultReader, Selection


@contextmanager
def reading(results: list[Path], selection: Selection, output: Path | None) -> Iterator[ResultReader]:
    """Opens the results. It refuses an `output` that is among them, or that a pipeline among them reads or writes."""
    with ResultReader(results, selection) as reader:
        places = list(results)
        for context in (pipeline.context() for pipeline in reader.pipelines.values()):
            for connector in (context.source, *context.sinks.values()):
                places += [Path(place) for place in connector.places(context) if isinstance(place, str | Path)]
        for place in places:
            if output and str(output) != "-" and _overwrites(output, place):
                raise UsageError(f"--output {output} would overwrite what is in {place}; choose another name")
        yield reader


def _overwrites(output: Path, place: Path) -> bool:
    if place.is_dir():  # A file in a folder of results would be taken for results.
        return bool(known_format(output)) and output.resolve().is_relative_to(place.resolve())
    return output.is_file() and place.is_file() and os.path.samefile(output, place)  # noqa: PTH121


def write_whole(output: Path | None, pieces: Iterable[bytes]) -> None:
    """Writes to standard output, or to a file that appears only once it is complete."""
    if output is None or str(output) == "-":
        sys.stdout.buffer.writelines(pieces)
        return
    with closing(StagedFile(output)) as file:
        for piece in pieces:
            file.write(piece)
        file.complete()
        file.publish()
