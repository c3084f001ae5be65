"""Checks of the lifecycle: start, validate, update, summary, dump, restore."""

import json
from typing import Any

import numpy as np

from streamkit.api import Cell, ManySeries, PointSettings, Records
from streamkit.codec import seal
from streamkit.contracts import faults_of_json
from streamkit.registry import installed
from streamkit.testing import samples
from streamkit.testing.subject import Subject, batches, plain, require, require_same

_LENGTHS = (2**13, 2**15, 2**17, 2**19)
_CELLS: dict[Cell, tuple[type, ...]] = {
    "integer": (int,),
    "number": (int, float),
    "text": (str,),
    "boolean": (bool,),
    "time": (str,),
    "numbers": (list,),
    "binary": (bytes,),
}


def settings_can_be_written(subject: Subject) -> None:
    """Settings are stored with the state, and described by `streamkit schema`."""
    settings, model = subject.settings, subject.kind.declared.settings_model
    model.model_json_schema()
    written = json.loads(settings.model_dump_json(exclude_none=True))
    if isinstance(settings, PointSettings):
        written["metric"] = settings.metric  # The metric need not be installed.
    read_back = model.model_validate(written, context=installed())
    require_same(dict(read_back), dict(settings), "written settings read back changed")


def summaries_count_their_records(subject: Subject) -> None:
    """This holds for no records too. Each summary must also be fit for JSON, with a finite certificate."""
    for name, records in subject.streams():
        run = subject.start()
        require(run.summary().count == 0, "a summary of no records must have the count 0")
        for batch in batches(records, subject.rng(), 3):
            summary = run.feed(batch).summary()
            require(summary.count == run.count, f"on {name}, the count is {summary.count} after {run.count} records")
            for fault in faults_of_json([summary.result, *(row.result for row in run.all_rows())], "results"):
                require(False, f"on {name}, {fault}, which JSON cannot hold")


def rows_have_their_own_positions(subject: Subject) -> None:
    """A row's position is part of its `id`, so two rows with one position would overwrite each other."""
    for name, records in subject.streams():
        positions = [row.position for row in subject.start().feed(records).all_rows()]
        require(len(set(positions)) == len(positions), f"on {name}, two rows have the same position")


def batch_sizes_change_nothing(subject: Subject) -> None:
    for name, records in subject.streams():
        expected = subject.start().feed(records).output()
        again = subject.start().feed(records).output()
        require_same(again, expected, f"on {name}, two runs differ; seed any randomness from the settings")
        for cuts in (3, len(records)):
            run = subject.start()
            for batch in batches(records, subject.rng(), cuts):
                run.feed(batch)
            require_same(run.output(), expected, f"on {name}, other batch sizes give another output")


def many_series_give_what_each_does(subject: Subject) -> None:
    """`summarize_many` stands in for a summarizer of each series that has not filled a block."""
    kind, settings = subject.kind, subject.settings
    buffering = kind.buffering(settings)
    for name, records in subject.streams():
        each = batches(records.slice(0, max(1, (buffering.records or 0) - 1)), subject.rng())
        runs = [subject.start(block=None).feed(series) for series in each]
        offsets = np.cumsum([0, *map(len, each)])
        many = ManySeries(records.slice(0, offsets[-1]), offsets, np.zeros(len(each), np.int64))
        found: Any = (kind.finish_blocks if buffering.independent else kind.summarize_many)(settings, many)
        for index, run in enumerate(runs):
            alone: Any = run.all_rows() if buffering.independent else [run.summary()]
            if len(alone) == 1:  # Otherwise the series spans several blocks.
                complaint = f"on {name}, summarize_many() differs from a summarizer"
                require_same(plain(found[index].result), plain(alone[0].result), complaint)
                require(buffering.independent or found[index].certificate == alone[0].certificate, complaint)


def summarizers_share_nothing(subject: Subject) -> None:
    """Each key and window has a summarizer of its own, and they take turns."""
    for name, records in subject.streams():
        first = subject.start().feed(records.slice(0, len(records) // 2))
        expected = first.output()
        subject.start().feed(records.slice(len(records) // 3))
        require_same(first.output(), expected, f"on {name}, feeding one summarizer changed another")


def lent_arrays_are_left_alone(subject: Subject) -> None:
    """The arrays of `Records` belong to the caller, who shows them to other summaries and may use them again."""
    for name, records in subject.streams():
        run, lent = subject.start(), []
        for batch in batches(records, subject.rng(), 3):
            lent.append({role: column.copy() for role, column in batch.columns.items()})
            run.lend(dict(lent[-1]))
            intact = all(np.array_equal(lent[-1][role], column) for role, column in batch.columns.items())
            require(intact, f"on {name}, update changed the arrays that it was lent")
        expected, state = run.output(), seal(run.summarizer.dump())
        for columns in lent:
            for column in columns.values():
                column[...] = "overwritten" if column.dtype == object else 1
        complaint = f"on {name}, update kept an array that it was lent; copy it"
        require(seal(run.summarizer.dump()) == state, complaint)
        require_same(run.output(), expected, complaint)


def asking_changes_nothing(subject: Subject) -> None:
    for name, records in subject.streams():
        asked, left_alone = subject.start(), subject.start()
        for batch in batches(records, subject.rng(), 2):
            left_alone.feed(batch)
            first = asked.feed(batch).output()
            asked.summarizer.dump()
            require_same(asked.output(), first, f"on {name}, asking twice gives two answers")
        if subject.kind.declared.repeatable:
            require_same(first, left_alone.output(), f"on {name}, asking for a summary changed a later one")


def results_stay_as_given(subject: Subject) -> None:
    """A result may be written after more records have come, so it must not share a list or dict with the state."""
    for name, records in subject.streams():
        run, given = subject.start(), []
        for batch in batches(records, subject.rng(), 3):
            results = [run.feed(batch).summary().result, *(row.result for row in run.all_rows())]
            given.append((results, plain(results)))
        for results, expected in given:
            require_same(
                plain(results), expected, f"on {name}, later records changed a result already given", "results"
            )


def restored_state_goes_on_alike(subject: Subject) -> None:
    """A summarizer that is stored and restored before every batch ends as one that never was."""
    for name, records in subject.streams():
        chunks: dict[str, bytes] = {}
        run, unbroken = subject.start(), subject.start()
        for batch in batches(records, subject.rng(), 3):
            restored = run.restored(chunks)
            require_same(restored.output(), run.output(), f"on {name}, restoring after {run.count} records changed it")
            run = restored.feed(batch)
            unbroken.feed(batch)
        if subject.kind.declared.repeatable:
            require_same(run.output(), unbroken.output(), f"on {name}, a restored summarizer went on differently")


def state_is_bounded(subject: Subject) -> None:
    """At some length up to half a million records, four times as many take at most half as much state again."""
    _, records = next(subject.streams(_LENGTHS[-1]))
    run, sizes = subject.start(block=None), []
    for length in _LENGTHS:
        run.feed(records.slice(run.count, length)).rows.clear()
        sizes.append(len(seal(run.summarizer.dump())))
        if len(sizes) > 1 and sizes[-1] <= 1.5 * sizes[-2]:
            return
    require(False, f"the state keeps growing, to {sizes} bytes; bound it, or let the settings say so in needs_window()")


def odd_records_are_refused_or_taken(subject: Subject) -> None:
    """Whatever `validate` lets through, zeros and 1e300 too, must be summarized, or one record would stop a service."""
    rng = subject.rng()
    for count in (5, 20, 150):
        records = subject.valid(_odd_records(subject, rng, count))
        try:
            subject.start().feed(records).output()
        except Exception as error:
            shown = sorted(set(map(str, records.data.tolist())))
            require(False, f"validate lets {', '.join(shown):.300} through, and then: {error!r}")


def validation_judges_each_record_alone(subject: Subject) -> None:
    """A batch holds the records of many keys, cut anywhere."""
    for records in (_odd_records(subject, subject.rng(), 60), next(subject.streams())[1].slice(0, 60)):
        together = subject.invalid(records)
        for index in range(len(records)):
            alone = subject.invalid(Records(0, records.slice(index, index + 1).columns))[0]
            require(alone == together[index], f"whether {records.data[index]!r} is valid depends on its batch")


def tables_have_the_declared_columns(subject: Subject) -> None:
    declared = subject.kind.declared
    columns = subject.kind.flat_columns(subject.settings)
    for name, records in subject.streams():
        run = subject.start().feed(records)
        results = [row.result for row in run.all_rows()]
        results += [run.summary().result] if declared.writes_summaries(subject.settings) else []
        for row in (row for result in results for row in subject.kind.flatten(plain(result))):
            for column, value in row.items():
                if value is not None:
                    require(column in columns, f"on {name}, flatten gives {column!r}, which flat_columns lacks")
                    fits = type(value) in _CELLS[columns[column]]
                    require(fits, f"on {name}, {column!r} is declared as {columns[column]}, and holds {value!r:.80}")


def _odd_records(subject: Subject, rng: np.random.Generator, count: int) -> Records:
    columns = {role: samples.odd_column(read, rng, count) for role, read in subject.settings.reads().items()}
    if columns["data"].ndim == 2 and subject.data:  # Only the author's data tells how long a point is.
        width = next(subject.streams())[1].data.shape[1]
        columns["data"] = columns["data"][:, np.arange(width) % columns["data"].shape[1]]
    return subject.records(columns, rng, timed=False)
