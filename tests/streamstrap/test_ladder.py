"""The ladder by itself, on an algorithm that uses none of the optional methods."""

from itertools import combinations

import numpy as np
import pytest

from streamkit.api import Count, Epsilon, Records, ThresholdAlgorithm, UnsupportedError, ValueSettings
from streamkit.codec import seal, unseal
from streamkit.streamstrap import StreamStrap
from streamkit.streamstrap.spacing import cheapest_spacing
from streamkit_clustering.k_center import KCenter
from streamkit_histograms.max_error import MaxError
from tests.streamstrap.driving import cuts, use_tiny_blocks


class StepSettings(ValueSettings):
    steps: Count = 3
    epsilon: Epsilon = 0.1


class Steps(ThresholdAlgorithm[StepSettings]):
    """The paper's rule to the letter: a restart sees only each step's value, so error is really carried."""

    name = "steps"
    settings_model = StepSettings

    def start(self):
        return []

    def prepare(self, records):
        return [[1, value] for value in records.data.tolist()]

    def feed(self, copy, guess, block, start):
        for index, (count, value) in enumerate(block[start:], start):
            if copy and max(copy[-1][2], value) - min(copy[-1][1], value) <= 2 * guess:
                copy[-1] = [copy[-1][0] + count, min(copy[-1][1], value), max(copy[-1][2], value)]
            elif len(copy) < self.settings.steps:
                copy.append([count, value, value])
            else:
                return index
        return None

    def restart(self, copy, guess):
        fresh = []
        self.feed(fresh, guess, self.result(copy)["steps"], 0)
        return fresh

    def result(self, copy):
        return {"steps": [[count, (low + high) / 2] for count, low, high in copy]}


class MergingSteps(Steps):
    def prepare_later(self, later, copy, first):
        return later.result(copy)["steps"]


@pytest.fixture(autouse=True)
def tiny_blocks(monkeypatch):
    use_tiny_blocks(monkeypatch)


def ladder(values, algorithm=Steps, **settings):
    summarizer = StreamStrap(algorithm, StepSettings(**settings))
    if len(values):
        summarizer.update(Records(0, {"data": np.array(values, float)}))
    return summarizer


def check(summary, values, ratio):
    counts, levels = zip(*summary.result["steps"], strict=True)
    best = min(max(map(np.ptp, np.split(values, at))) / 2 for at in combinations(range(1, len(values)), 2))
    certificate = summary.certificate
    assert np.abs(values - np.repeat(levels, counts)).max() <= certificate.error
    assert certificate.lower_bound <= best
    assert ratio is None or certificate.ratio <= ratio


def widening(rng):
    return rng.normal(size=20) * rng.choice([1, 2, 30]) ** np.arange(20.0) * 10.0 ** rng.integers(-200, 200)


@pytest.mark.parametrize("epsilon", [0.05, 0.5, 10])
def test_theorem_1_four_methods_give_a_certificate_within_alpha_plus_epsilon(rng, epsilon):
    for _ in range(25):
        values = widening(rng)
        check(ladder(values, epsilon=epsilon).summary(), values, 1 + epsilon)


def test_batches_and_restores_change_nothing(rng):
    values = widening(rng)
    summarizer = ladder([])
    for part in cuts(rng, len(values), 8):
        if len(values[part]):
            summarizer.update(Records(part.start, {"data": values[part]}))
        state, summarizer = unseal(seal(summarizer.dump())), ladder([])
        summarizer.restore(state)
    assert summarizer.summary() == ladder(values).summary()


def test_merged_certificates_are_sound(rng):
    for _ in range(40):
        values = rng.permutation(widening(rng))
        first, *rest = (ladder(values[part], MergingSteps, epsilon=0.5) for part in cuts(rng, len(values), 3))
        for later in rest:
            first.merge(later)
        check(first.summary(), values, None)


@pytest.mark.parametrize("count", [0, 2, 9])
def test_an_algorithm_that_cannot_merge_says_so_at_any_length(count):
    with pytest.raises(UnsupportedError, match="steps cannot be merged"):
        ladder([1]).merge(ladder(range(count)))


def test_the_guess_zero_lasts_while_the_summary_is_exact():
    summarizer = ladder([1] * 9 + [2] * 9 + [7] * 9)
    assert (summarizer.summary().certificate.error, summarizer.restarts) == (0, 0)
    summarizer.update(Records(27, {"data": np.array([9.0])}))
    assert summarizer.restarts > 0


def test_the_first_guess_is_near_the_first_error():
    assert ladder([0, 1e200, 2e200, 3e200]).restarts < 20


def test_an_empty_ladder_has_a_summary():
    summary = ladder([]).summary()
    assert (summary.count, summary.result, summary.certificate.ratio) == (0, {"steps": []}, 1)


def test_a_feed_that_always_fails_is_an_error_and_no_endless_loop():
    class Broken(Steps):
        def feed(self, copy, guess, block, start):
            return len(block)

    with pytest.raises(ValueError, match="must return None"):
        ladder([1, 2, 3, 4], Broken)


def test_older_copies_are_migrated():
    class Doubled(Steps):
        @classmethod
        def migrate_copy(cls, copy, version):
            return [[count, 2 * low, 2 * high] for count, low, high in copy]

    summarizer = ladder([], Doubled)
    summarizer.restore(Doubled.migrate(ladder([1, 1, 5, 5]).dump(), 1))
    assert summarizer.summary().result == {"steps": [[2, 2], [2, 10]]}
    with pytest.raises(UnsupportedError, match="no migration"):
        Steps.migrate(ladder([1, 1, 5, 5]).dump(), 0)


@pytest.mark.parametrize("algorithm", [Steps, MaxError, KCenter])
@pytest.mark.parametrize("epsilon", [0.001, 0.1, 1, 10])
def test_spacing_meets_the_promise_with_few_copies(algorithm, epsilon):
    spacing = cheapest_spacing(algorithm, epsilon)
    assert 0 < algorithm.ratio(spacing.step, spacing.span) <= algorithm.alpha + epsilon
    for step in 1 + np.linspace(0.01, 1, 500) * epsilon / algorithm.alpha:
        span = step ** int(spacing.copies * 0.98 - 1)
        assert span < 1 + 2 * algorithm.alpha or algorithm.ratio(step, span) > algorithm.alpha + epsilon
