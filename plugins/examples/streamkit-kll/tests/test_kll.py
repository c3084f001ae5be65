import numpy as np
import pytest

import streamkit
from streamkit.testing import checks

RANKS = [0.01, 0.25, 0.5, 0.9, 0.99]


def rank_error(result, values):
    """How far an asked rank lies from those that its value holds."""
    return max(
        max(
            0,
            np.mean(values < quantile["value"]) - quantile["rank"],
            quantile["rank"] - np.mean(values <= quantile["value"]),
        )
        for quantile in result["quantiles"]
    )


def true_error(result, records):
    return rank_error(result, records.data)


# KLL cannot be seeded. One rank misses its bound far less often than all of them do, so this does not fail by chance.
@pytest.mark.parametrize("check", checks("kll", {"k": 50, "ranks": [0.5]}, true_error=true_error), ids=str)
def test_conforms(check):
    check()


def summary_of(values):
    quantiles = streamkit.summarizer("kll", ranks=RANKS)
    quantiles.update(values)
    return quantiles.summary()


def test_up_to_k_values_it_is_exact():
    values = np.random.default_rng(1).normal(size=200)
    summary = summary_of(values)
    assert [q["value"] for q in summary.result["quantiles"]] == list(np.quantile(values, RANKS, method="inverted_cdf"))
    assert (summary.certificate.error, summary.certificate.confidence) == (0, None)


def test_beyond_that_runs_differ_and_keep_to_their_confidence():
    values = np.random.default_rng(1).lognormal(size=20_000)
    summaries = [summary_of(values) for _ in range(200)]
    assert len({str(summary.result) for summary in summaries}) > 1
    assert {summary.certificate.confidence for summary in summaries} == {0.99}
    assert sum(rank_error(summary.result, values) > summary.certificate.error for summary in summaries) <= 12
