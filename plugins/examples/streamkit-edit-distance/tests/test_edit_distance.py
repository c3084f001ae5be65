import pytest

import streamkit
from streamkit.testing import metric_checks


@pytest.mark.parametrize("check", metric_checks("levenshtein"), ids=str)
def test_conforms(check):
    check()


def test_one_center_stands_for_each_kind_of_line():
    lines = streamkit.summarizer("k-center", k=2, metric="levenshtein")
    lines.update(["disk 1 is full", "user ann logged in", "disk 2 is full", "user bob logged in", "disk 3 is full"])
    summary = lines.summary()
    assert sorted((center["point"][:4], center["count"]) for center in summary.result["centers"]) == [
        ("disk", 3),
        ("user", 2),
    ]
    assert summary.certificate.error == pytest.approx(3)


def test_a_huge_line_is_refused():
    with pytest.raises(ValueError, match="longer than 10,000 characters"):
        streamkit.summarizer("k-center", k=2, metric="levenshtein").update(["x" * 10_001])
