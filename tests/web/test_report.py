import pytest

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
        (["out.jsonl", "in.csv"], "in.csv:1: not a summary"),
        (["out.jsonl", "-o", "out.jsonl"], "is also read"),
        (["out.jsonl", "-o", "."], "is a folder"),
    ],
)
def test_mistakes_leave_the_files_as_they_were(folder, arguments, cause):
    folder.jsonl("out.jsonl", [summary()])
    for name, content in {"empty.jsonl": "", "in.csv": "x\n1\n", "report.html": "earlier"}.items():
        folder.write(name, content)
    assert cause in folder.streamkit("report", *arguments, status=2).stderr
    assert (folder.path / "report.html").read_text() == "earlier" and folder.lines("out.jsonl") == [summary()]
