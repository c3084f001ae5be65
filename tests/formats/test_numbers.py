import io
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.formats.reading import POINTS, Invalid, follow, read


def column(cells, delimiter=","):
    return f"k{delimiter}v\n" + "".join(f'a{delimiter}"{cell}"\n' for cell in cells)


@pytest.mark.parametrize(
    ("cells", "delimiter", "values"),
    [
        (["+1", "-.5", "5.", "1E3", " 2 ", "007"], ",", [1, -0.5, 5, 1000, 2, 7]),
        (["1.234"], ",", [1.234]),
        (["1,234", "1,5"], ";", [1.234, 1.5]),
        (["1,234", "0,125"], ";", [1.234, 0.125]),
        (["1,234", "12,345.5"], ",", [1234, 12345.5]),
        (["1.234", "1.234.567"], ";", [1234, 1234567]),
        (["1.234", "0.5"], ";", [1.234, 0.5]),
        (["1 234,5", "1\u202f234,5", "1'234.5", "12,34,567.5"], ";", [1234.5, 1234.5, 1234.5, 1234567.5]),
        (["(1.5)", "1.5-", "−1.5", "１２"], ",", [-1.5, -1.5, -1.5, 12]),
        (["", "null", "NULL", "NaN", "NA", "n/a", "#N/A"], ",", [None] * 7),
    ],
)
def test_spellings(tmp_path, cells, delimiter, values):
    assert read(tmp_path, column(cells, delimiter)).values == values


@pytest.mark.parametrize(("cell", "delimiter"), [("1,234", ","), ("1,234", ";"), ("1,234", "\t"), ("1.234", ";")])
def test_a_mark_before_three_digits_is_never_guessed(tmp_path, cell, delimiter):
    text, other = column([cell, "7"], delimiter), {",": ".", ".": ","}
    unclear, clear = read(tmp_path, text).values
    assert "set decimal" in unclear.cause and clear == 7
    assert read(tmp_path, text, decimal=cell[1]).values == [1.234, 7]
    assert read(tmp_path, text, decimal=other[cell[1]]).values == [1234, 7]


def test_a_followed_file_goes_only_by_earlier_numbers_wherever_it_is_cut(tmp_path):
    content = column(["1,234", "1,5", "1,234"], ";").encode()
    for cut in range(len(content)):
        unclear, *clear = follow(tmp_path, content, [cut]).values
        assert "set decimal" in unclear.cause and clear == [1.5, 1.234]


@pytest.mark.parametrize("cell", ["inf", "-Infinity", "1e999", "0x10", "1,2,3", "12 kg", "5%", "#DIV/0!", "1e", "true"])
def test_what_is_no_finite_number(tmp_path, cell):
    bad, good = read(tmp_path, column([cell, "1"])).values
    assert isinstance(bad, Invalid) and good == 1


def test_a_marker_matches_however_it_is_spelt(tmp_path):
    text = column(["-200", "-200,0", "-2e2", "OFF", "-200,5"], ";")
    assert read(tmp_path, text, missing_values=[-200, "off"]).values == [None] * 4 + [-200.5]


def test_numbers_are_rounded_as_python_rounds_them(tmp_path, rng):
    cells = [f"{rng.integers(10**18)}.{rng.integers(10**18)}e{rng.integers(-340, 280)}" for _ in range(3000)]
    wanted = list(map(float, cells))
    assert read(tmp_path, column(cells)).values == wanted
    assert read(tmp_path, column(cell.replace(".", ",") for cell in cells)).values == wanted
    assert read(tmp_path, "".join(f'{{"v": {cell}}}\n' for cell in cells), "in.jsonl").values == wanted


def test_parquets_own_numbers(tmp_path):
    def values(cells, **settings):
        pq.write_table(pa.table({"v": cells}), file := io.BytesIO())
        return read(tmp_path, file.getvalue(), "in.parquet", **settings).values

    assert values([Decimal("0.30"), None]) == [0.3, None]
    assert values(pa.array([2**64 - 1], pa.uint64())) == [2.0**64]
    assert values(pa.array([-999.9, 0.5], pa.float32()), missing_values=[-999.9]) == [None, 0.5]
    assert values(pa.array([[1, 2], None], pa.list_(pa.float32())), summaries=POINTS) == [[1, 2], None]


def test_vectors_as_programs_print_them(tmp_path):
    cells = ["[1.5, 2]", "[ 1.5  2. ]", "(1.5,2)", "{1.5,2}", "3", "", "[1, NaN]", "[]", "[1, x]", "[1, inf]"]
    values = read(tmp_path, column(cells), summaries=POINTS).values
    assert values[:7] == [[1.5, 2]] * 4 + [[3], None, None]
    assert all(isinstance(value, Invalid) for value in values[7:])
