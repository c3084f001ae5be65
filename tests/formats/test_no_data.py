"""Lines that are no data give no records, and no record is mistaken for one."""

import pytest

from streamkit.api import UsageError
from tests.formats.reading import Invalid, follow, read

MONTHS = "month,v\n" + "".join(f"m{i},{100 + i}\n" for i in range(12))
SEGMENT = "Samples\t2\t2\nStart\t0.5\t0.5\nEnd of notes\nx\tv\tw\n0.0\t{}\t9\n0.1\t{}\t9\n\t\n"


def each_way(folder, text, **settings):
    """The file read whole, in small blocks, and followed with restarts."""
    yield read(folder, text, **settings)
    yield read(folder, text, block=13, **settings)
    yield follow(folder, text.encode(), range(0, len(text), 7), **settings)


@pytest.mark.parametrize(
    ("text", "settings", "values"),
    [
        ("t,v\nt,v\nT, V\n1,5\nt,v\n2,6\n", {"time": "t"}, [5, 6]),
        ("v\n1\nv\n2\n", {}, [1, 2]),
        ("k,v\na,1\nk,v\nb,2\n", {"columns": ["k", "v"]}, [1, 2]),
        ("t,room,v\n1,a,20\n\nt,room,co2\n2,a,900\nt,room,v\n3,a,21\n", {"time": "t"}, [20, None, 21]),
        ("t,v\n1,20\nt,co2\n2,900\n", {}, [20, None]),
        ("Logger 7\n" + SEGMENT.format(1, 2) + SEGMENT.format(3, 4), {}, [1, 2, 3, 4]),
        ("Run 1\nGain,10\nk,v\na,1\nRun 2\nGain,20\n\nk,v\nb,2\n", {}, [1, 2]),
    ],
)
def test_later_headers_and_preambles_are_passed_over(tmp_path, text, settings, values):
    for found in each_way(tmp_path, text, **settings):
        assert (found.values, found.rejected) == (values, [])


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("Oslo,59\ncity,v\nOslo,1\nOslo,2\nOslo,59\ncity,v\nOslo,3\nOslo,4\n", [1, 2, 3, 4]),
        ("room,v\na,1\nroom,\nroom,NA\nroom,3\n", [1, None, None, 3]),
        ("from,to,v\nto,from,\nto,from,2\n", [None, 2]),
        ("firm,v\nShell,30\nBP,20\nEni,10\nTotal,25\n", [30, 20, 10, 25]),
        ("name,v\nAda,3\nBo,5\nMax,5\nCy,1\nMin,2\n", [3, 5, 5, 1, 2]),
        ("grade,v\nGood,10\nFair,6\nPoor,2\nAverage,9\n", [10, 6, 2, 9]),
        ("shop,v\nA,1\nB,2\nTotal Wine,70\nSummer,3\n", [1, 2, 70, 3]),
        ("k,v,note\na,1\nb,2,x\nc,3", [1, 2, 3]),
        ("k,v,w,note\na,1,1,x\nb,2,2", [1, 2]),
        ("k,v\na,1,\nb,2,\nc,3,\n", [1, 2, 3]),
    ],
)
def test_records_that_look_like_no_data_are_kept(tmp_path, text, values):
    for found in each_way(tmp_path, text):
        assert (found.values, found.rejected) == (values, [])


def test_a_status_word_beside_a_key_that_is_named_like_its_column_is_no_header(tmp_path):
    bad, good = read(tmp_path, "room,v\nroom,ERR\na,1\n").values
    assert isinstance(bad, Invalid) and good == 1


@pytest.mark.parametrize(
    "footer",
    ["Average,105.5", "Total,1266\nMax,111", "Total 2024,1266", "Subtotal,1266\n,\nGrand total,1266", "Summe:,1266"],
)
def test_footers_are_rejected(tmp_path, footer):
    for found in each_way(tmp_path, MONTHS + footer + "\n"):
        assert found.values == list(range(100, 112))
        assert ["footer" in cause for cause in found.faults.values()] == [True] * len(
            footer.replace("\n,", "").splitlines()
        )


@pytest.mark.parametrize("footer", ["Min,100\nMax,111", "Max,111\nTotal,1266", ",1266", "Median,105", "Total,2000"])
def test_footers_that_only_the_end_of_a_file_shows(tmp_path, footer):
    for block in (13, 2**20):
        assert read(tmp_path, MONTHS + footer + "\n", block=block).values == list(range(100, 112))


@pytest.mark.parametrize("block", [13, 2**20])
def test_a_last_record_named_max_is_not_taken_for_a_footer(tmp_path, block):
    for text, values in [
        ("name,city,v\nAda,Oslo,3\nBo,Rome,5\nMax,Bern,5\n", [3, 5, 5]),
        ("name,v\nAda,3\nBo,5\nMax,5\nMin,4\n", [3, 5, 5, 4]),
        ("name,v\nAda,3\nBo,5\nMax,5\nTotal,13\n", [3, 5, 5]),
    ]:
        assert read(tmp_path, text, block=block).values == values
    with pytest.raises(UsageError, match=r":4: the last row, 'Max', may be a record or a footer.*move it up"):
        read(tmp_path, "name,v\nAda,3\nBo,5\nMax,5\n", block=block)
    assert read(tmp_path, "name,v\nAda,3\nMax,5\nBo,5\n", block=block).values == [3, 5, 5]


def test_a_row_that_may_be_a_record_or_a_header_is_refused_with_the_fix(tmp_path):
    text = "room,v\nhall,1\nroom,unplugged\nhall,2\n"
    for reading in (lambda: read(tmp_path, text), lambda: follow(tmp_path, text.encode(), [14, 29])):
        with pytest.raises(UsageError, match=r":3: this row may be a record.*set columns to \['room', 'v'\]"):
            reading()
    first, bad, last = read(tmp_path, text, columns=["room", "v"]).values
    assert (first, last) == (1, 2) and isinstance(bad, Invalid)


def test_subtotals_between_the_records_and_any_footer_below_dates(tmp_path):
    for found in each_way(tmp_path, "k,v\na,1\nb,2\nNorth total,3\nc,4\nd,5\nSouth total,9\n"):
        assert found.values == [1, 2, 4, 5]
    assert read(tmp_path, "day,v\n2024-01-01,1\n2024-01-02,2\nWeighted average,1.7\n").values == [1, 2]


def test_a_last_row_that_is_cut_off_gives_no_value(tmp_path):
    for found in each_way(tmp_path, "k,v,w\na,80.5,1\na,81.5,1\na,8"):
        assert found.values == [80.5, 81.5] and "cut off" in found.faults[4]


@pytest.mark.parametrize("last", ["", "x"])
def test_a_header_that_is_one_cell_short_is_refused_with_the_fix(tmp_path, last):
    text = f"v\tnote\n1\t20\t{last}\n2\t21\t{last}\n3\t22\tx\n"
    for reading in (lambda: read(tmp_path, text, block=9), lambda: follow(tmp_path, text.encode(), [12, 20])):
        with pytest.raises(UsageError, match=r"set columns to \['row', 'v', 'note'\]"):
            reading()
    found = read(tmp_path, text, columns=["row", "v", "note"])
    assert (found.values, found.rejected) == ([20, 21, 22], [])
