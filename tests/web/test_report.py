import pytest

from streamkit.registry import installed
from streamkit.results.reader import ResultReader, Selection
from streamkit.web.page import report
from tests.web.serving import MARKUP, summary


def test_the_page_goes_to_a_file_or_a_pipe_and_holds_no_users_markup(folder):
    folder.jsonl("out.jsonl", [summary(MARKUP, final=False), summary(MARKUP), {"kind": "metrics"}])
    assert folder.streamkit("report", "out.jsonl").stderr == "Wrote 1 result to report.html.\n"
    page = (folder.path / "report.html").read_text(encoding="utf-8")
    assert "onerror=" in page and "<img src=x" not in page
    assert folder.streamkit("report", "-", "-o", "-", stdin=(folder.path / "out.jsonl").read_text()).stdout == page


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["empty.jsonl"], "found no summary in empty.jsonl"),
        (["out.jsonl", "in.csv"], "in.csv is no table of results"),
        (["out.jsonl", "-o", "out.jsonl"], "would overwrite"),
        (["out.jsonl", "-o", "."], "is a folder"),
    ],
)
def test_mistakes_leave_the_files_as_they_were(folder, arguments, cause):
    folder.jsonl("out.jsonl", [summary()])
    for name, content in {"empty.jsonl": "", "in.csv": "x\n1\n", "report.html": "earlier"}.items():
        folder.write(name, content)
    assert cause in folder.streamkit("report", *arguments, status=2).stderr
    assert (folder.path / "report.html").read_text() == "earlier" and folder.lines("out.jsonl") == [summary()]


def test_the_size_is_bounded_whatever_the_results(folder, rng, monkeypatch):
    monkeypatch.setattr(report, "DATA_BYTES", 30_000)
    monkeypatch.setattr(report, "MOST_SERIES", 3)
    lines = [summary(key, window, rng.random()) for key in "abcd" for window in range(600)]
    with ResultReader([folder.path / folder.jsonl("out.jsonl", lines)]) as reader:
        made = report.Report(reader, installed(), Selection())
        data = [text for text in made.html() if text.startswith('<script type="text/plain"')]
    assert made.left_out == 1
    assert sum(map(len, data)) < 31_000
    assert [sum(f"data-{name}-" in text for text in data) for name in ("timeline", "windows")] == [3, 3]
