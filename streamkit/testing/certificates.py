"""Checks that certificates hold, through restarts of the ladder and through merging."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np

from streamkit.api import Records, Result, Summary, UnsupportedError
from streamkit.contracts import validated_summary
from streamkit.testing.subject import Run, Subject, batches, plain, require, require_same

Case = tuple[str, Summary, Records]
"""A description, a summary, and the records that it stands for."""

_ROUNDING = 1e-9
"""The relative error allowed to the arithmetic of the true and the best error."""
_FEW = 16
"""The most records that `best_error` is asked about, so that it can try every summary."""


def certificates_hold(subject: Subject) -> None:
    """`error` is never below the true error, nor `lower_bound` above it. A row's `error` is held to the same."""
    _judge(subject, _cases(subject, subject.streams()))
    for name, records in subject.streams():
        for _, result in subject.start().feed(records).all_rows():
            if {"first", "last", "error"} <= result.keys():
                true = _true_error(subject, result, records.slice(result["first"], result["last"] + 1))
                require(_at_most(true, result["error"]), f"on {name}, the true error is {true!r} in the row {result}")


def lower_bounds_are_below_the_best(subject: Subject) -> None:
    """They are held against the author's `best_error` on many short streams, in blocks of every size."""
    assert subject.best_error
    for name, stream in subject.streams(4 * _FEW):
        for start, block in enumerate((2, 3, 5, None)):
            records = Records(0, {role: column[start::4] for role, column in stream.columns.items()})
            if certificate := subject.start(block).feed(records).summary().certificate:
                bound, best = certificate.lower_bound or 0.0, subject.best_error(records)
                require(_at_most(bound, best), f"on {name}, the lower bound {bound!r} is above the best error {best!r}")


def ratio_is_as_promised(subject: Subject) -> None:
    assert subject.ratio
    for name, summary, _ in _cases(subject, subject.streams()):
        ratio = summary.certificate and summary.certificate.ratio
        require(ratio and ratio <= subject.ratio, f"on {name}, the ratio is {ratio}, and not at most {subject.ratio}")


def merged_summarizers_stand_for_both(subject: Subject) -> None:
    """The parts are empty, short and long. The later one must stay as it is, and the whole must be able to go on."""

    def cases() -> Iterator[Case]:
        for name, records in subject.streams():
            end = len(records) * 3 // 4
            for cut in (0, 5, end // 2, end - 5, end):
                run, later = subject.start().feed(records.slice(0, cut)), subject.start().feed(records.slice(cut, end))
                _merge(run, later, records.slice(end), name)
                yield f"{name}, merged at {cut}", run.summary(), records

    with suppress(UnsupportedError):  # A type may decline for some of its settings.
        _judge(subject, cases())


def merged_results_stand_for_all(subject: Subject) -> None:
    """They are merged from written results alone, as the `merge` command does it."""

    def cases() -> Iterator[Case]:
        for name, records in subject.streams():
            given = [subject.start().feed(batch).summary() for batch in batches(records, subject.rng(), 3)]
            parts = [Summary(part.count, plain(part.result), part.certificate) for part in given]
            whole = validated_summary(subject.kind.declared.merge_results(subject.settings, parts), "merge_results")
            yield f"{name}, merged from {len(parts)} results", whole, records

    with suppress(UnsupportedError):
        _judge(subject, cases())


def _merge(run: Run, later: Run, rest: Records, name: str) -> None:
    expected = later.output()
    run.summarizer.merge(later.summarizer)
    run.count += later.count
    run.feed(rest)
    require_same(later.output(), expected, f"on {name}, merging changed the later summarizer")
    require_same(run.restored({}).output(), run.output(), f"on {name}, restoring after a merge changed the output")


def _cases(subject: Subject, streams: Iterable[tuple[str, Records]]) -> Iterator[Case]:
    for name, records in streams:
        run = subject.start()
        for batch in batches(records, subject.rng(), 4):
            summary = run.feed(batch).summary()
            yield f"the first {run.count} records of {name}", summary, records.slice(0, run.count)


def _judge(subject: Subject, cases: Iterable[Case]) -> None:
    missed: list[str] = []
    expected_misses = 0.0
    measurable = subject.true_error or subject.kind.defines("errors")
    for name, summary, records in cases:
        require(summary.count == len(records), f"on {name}, the count is {summary.count}, not {len(records)}")
        if (
            measurable
            and (certificate := summary.certificate)
            and subject.kind.declared.writes_summaries(subject.settings)
        ):
            true, bound = _true_error(subject, summary.result, records), certificate.lower_bound or 0.0
            require(_at_most(bound, true), f"on {name}, the lower bound {bound!r} is above the true error {true!r}")
            chance = 0.0 if certificate.confidence is None else 1 - certificate.confidence
            expected_misses += chance
            if not _at_most(true, certificate.error):
                missed.append(f"on {name}, the true error {true!r} is above the certified {certificate.error!r}")
                require(chance, missed[-1])
    # The cases of one stream share their luck, so a few misses may come together.
    require(
        len(missed) <= 5 + 3 * expected_misses, f"{len(missed)} misses are too many for the confidence: {missed[:1]}"
    )


def _true_error(subject: Subject, result: Result, records: Records) -> float:
    if subject.true_error:
        return subject.true_error(plain(result), records)
    declared, written = subject.kind.declared, plain(result)
    half = len(records) // 2  # `verify` may ask about any run of the records.
    parts = [part for part in (records.slice(0, half), records.slice(half)) if len(part)]
    errors = np.concatenate([declared.errors(subject.settings, written, part) for part in parts])
    require(errors.shape == (len(records),), "errors must give one number for each record")
    return float(errors.sum() if declared.error_is == "sum" else errors.max())


def _at_most(low: float, high: float) -> bool:
    return low * (1 - _ROUNDING) <= high
