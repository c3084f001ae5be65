"""Chooses the checks that suit a type, by what it can do."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamkit.api import Metric, Read, SummaryType, ThresholdAlgorithm
from streamkit.contracts import validate_type
from streamkit.library.settings import settings_without_fields
from streamkit.registry import Kind, installed
from streamkit.testing import certificates, lifecycle, metrics, samples
from streamkit.testing.subject import BestError, Data, Subject, TrueError


@dataclass(frozen=True)
class Check:
    """One check of a plugin. On a fault, calling it raises `AssertionError` or the plugin's own exception."""

    function: Callable[..., None]
    arguments: tuple[Any, ...]

    def __call__(self) -> None:
        self.function(*self.arguments)

    def __str__(self) -> str:
        return self.function.__name__


def checks(
    type: str | type[SummaryType[Any]],
    settings: Mapping[str, Any] | None = None,
    *,
    data: Data | None = None,
    true_error: TrueError | None = None,
    best_error: BestError | None = None,
    ratio: float | None = None,
    seed: int = 0,
) -> list[Check]:
    """The checks that a type, given as a class or by its installed name, must pass with these settings.

    `data(rng, count)` replaces the made-up values or points; it may give a dict of columns.
    `true_error(result, records)` measures a result, for a type without `errors`.
    `best_error(records)` is the least error of any summary of at most 16 records, and so tests the lower bounds.
    `ratio` is the most that a certificate's ratio may be; for a threshold algorithm, by default `alpha + epsilon`.
    """
    if isinstance(type, str):
        kind = installed().types.find(type)
    else:
        validate_type(type)
        kind = Kind(type, type.__module__)
    checked = settings_without_fields(installed(), kind, settings or {})
    if ratio is None and issubclass(kind.declared, ThresholdAlgorithm):
        ratio = kind.declared.alpha + dict(checked)["epsilon"]
    subject = Subject(kind, checked, data, true_error, best_error, ratio, seed)
    return [Check(function, (subject,)) for function in _suited(subject)]


def metric_checks(metric: str | Metric, points: Iterable[Any] | None = None) -> list[Check]:
    """The checks that a metric, given as an object or by its installed name, must pass on these or made-up points."""
    found = installed().metrics.find(metric) if isinstance(metric, str) else metric
    if points is None:
        read, rng = Read("point", found.kind, (), width=found.width), np.random.default_rng(0)
        column = np.concatenate([samples.column(read, shape, rng, 8) for shape in samples.SHAPES.values()])
    else:
        column = np.fromiter(points, object) if found.kind == "text" else np.array(list(points), np.float64)
    invalid = np.any([np.zeros(len(column), bool), *found.invalid(column).values()], axis=0)
    functions = (
        metrics.distances_are_finite_and_zero_to_self,
        metrics.distances_are_symmetric,
        metrics.no_detour_is_shorter,
        metrics.pairwise_agrees_with_the_function,
    )
    return [Check(function, (found, column[~invalid])) for function in functions]


def _suited(subject: Subject) -> Iterator[Callable[[Subject], None]]:
    kind, declared = subject.kind, subject.kind.declared
    yield lifecycle.settings_can_be_written
    yield lifecycle.summaries_count_their_records
    yield lifecycle.summarizers_share_nothing
    yield lifecycle.lent_arrays_are_left_alone
    yield lifecycle.asking_changes_nothing
    yield lifecycle.results_stay_as_given
    yield lifecycle.restored_state_goes_on_alike
    yield lifecycle.validation_judges_each_record_alone
    yield lifecycle.odd_records_are_refused_or_taken
    if declared.repeatable:
        yield lifecycle.batch_sizes_change_nothing
    if not issubclass(declared, ThresholdAlgorithm):
        yield lifecycle.rows_have_their_own_positions
    if not subject.settings.needs_window():
        yield lifecycle.state_is_bounded
    if kind.defines("summarize_many"):
        yield lifecycle.many_series_give_what_each_does
    if kind.defines("flat_columns"):
        yield lifecycle.tables_have_the_declared_columns
    if subject.true_error or kind.defines("errors"):
        yield certificates.certificates_hold
    if subject.best_error:
        yield certificates.lower_bounds_are_below_the_best
    if subject.ratio:
        yield certificates.ratio_is_as_promised
    if kind.merges:
        yield certificates.merged_summarizers_stand_for_both
    if kind.defines("merge_results"):
        yield certificates.merged_results_stand_for_all
