"""Each check catches the fault that it is there for, and passes a sound type."""

import numpy as np
import pytest

from streamkit.api import Metric, StreamkitError, UsageError
from streamkit.testing import checks, metric_checks
from tests.testing.broken import BROKEN, First, Middle, half_range


class Rounded(Metric):
    def pairwise(self, a, b):
        return super().pairwise(a, b).round()


def gap(a, b):
    return float(np.abs(a - b).max())


BROKEN_METRICS = [
    (Metric("shifted", lambda a, b: gap(a, b) + 1, "vector"), "distances_are_finite_and_zero_to_self"),
    (Metric("uphill", lambda a, b: max(0.0, (b - a).max()), "vector"), "distances_are_symmetric"),
    (Metric("squared", lambda a, b: gap(a, b) ** 2, "vector"), "no_detour_is_shorter"),
    (Rounded("rounded", gap, "vector"), "pairwise_agrees_with_the_function"),
]


def by_name(found):
    return {str(check): check for check in found}


def all_checks(declared):
    return by_name(checks(declared, best_error=half_range))


@pytest.mark.parametrize(("broken", "name", "message"), BROKEN, ids=[broken.__name__ for broken, _, _ in BROKEN])
def test_a_check_catches_its_fault(broken, name, message):
    with pytest.raises((AssertionError, StreamkitError, TypeError), match=message):
        all_checks(broken)[name]()


@pytest.mark.parametrize(("metric", "name"), BROKEN_METRICS, ids=[metric.name for metric, _ in BROKEN_METRICS])
def test_a_check_catches_what_is_no_metric(metric, name):
    with pytest.raises(AssertionError):
        by_name(metric_checks(metric))[name]()


def test_sound_types_and_metrics_pass():
    sound = Metric("gap", gap, "vector")
    for check in [*all_checks(Middle).values(), *all_checks(First).values(), *metric_checks(sound)]:
        check()


def test_every_check_has_a_broken_plugin():
    assert all_checks(Middle).keys() | all_checks(First).keys() == {name for _, name, _ in BROKEN}
    assert by_name(metric_checks("euclidean")).keys() == {name for _, name in BROKEN_METRICS}


def test_checks_are_chosen_by_what_a_type_can_do():
    assert all_checks(First).keys() - all_checks(Middle).keys() == {"ratio_is_as_promised"}
    assert all_checks(Middle).keys() - all_checks(First).keys() == {
        "merged_results_stand_for_all",
        "merged_summarizers_stand_for_both",
        "rows_have_their_own_positions",
        "tables_have_the_declared_columns",
    }
    unseeded = type("Unseeded", (Middle,), {"repeatable": False})
    assert all_checks(Middle).keys() - all_checks(unseeded).keys() == {"batch_sizes_change_nothing"}


def test_a_type_that_takes_none_of_the_samples_needs_data():
    class Negative(Middle):
        @classmethod
        def validate(cls, settings, records):
            return {"out of range": (records.data > -100) | (records.data < -1e9)}

    with pytest.raises(AssertionError, match="a `data` function"):
        by_name(checks(Negative))["certificates_hold"]()
    for check in checks(Negative, data=lambda rng, count: rng.uniform(-200, -100, count)):
        check()


def test_settings_are_checked_as_in_a_pipeline():
    with pytest.raises(UsageError, match="did you mean 'buckets'"):
        checks("max-error", {"bukets": 3})
