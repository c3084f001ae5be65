"""A cell means the same whatever its neighbours are, although they decide whether it takes a fast path."""

import json

import pytest

from tests.formats.reading import POINTS, read

_ABSENT = object()
_ODD = [_ABSENT, None, "", " ", "NA", "soon", True, [], {"a": 1}, float("nan"), float("inf")]
CELLS = {
    "t": ["2024-03-14T15:04:05Z", "2024-03-14 15:04:05", "2024-03-14", "9999-12-31 00:00:00", "2024-02-30T00:00:00Z",
          1710428645, 1710428645001, 1710428645.5, "1710428645", 20240314, -5, 10**30, *_ODD],
    "k": ["a", " a", "007", 7, 1.50, 10**30, "é\n", *_ODD],
    "v": [1, -2.5, "3", " 4 ", "+1e3", "0x10", "1,000.5", 10**30, -999, "inf", [1, 2], ["1", None], "[1 2]", *_ODD],
}  # fmt: skip
USUAL = {"t": 1710428645, "k": "a", "v": 1}


def as_json(records):
    return "".join(json.dumps({name: cell for name, cell in r.items() if cell is not _ABSENT}) + "\n" for r in records)


def as_csv(records):
    rows = (("" if cell in (None, _ABSENT) else str(cell).replace("\n", "") for cell in r.values()) for r in records)
    return "t\tk\tv\n" + "".join("\t".join(row) + "\n" for row in rows)


@pytest.mark.parametrize(("name", "write"), [("in.jsonl", as_json), ("in.tsv", as_csv)])
@pytest.mark.parametrize(("field", "settings"), [("t", {}), ("k", {}), ("v", {}), ("v", {"summaries": POINTS})])
def test_a_cell_reads_the_same_in_any_company(tmp_path, rng, name, write, field, settings):
    def outcomes(chosen):
        text = write([USUAL | {field: CELLS[field][index]} for index in chosen] + [USUAL | {field: CELLS[field][0]}])
        found = read(tmp_path, text, name, key="k", time="t", decimal=".", missing_values=[-999], **settings)
        by_line = found.faults | {record.line: record[1:] for record in found.records}
        return [by_line[line] for line in sorted(by_line)][:-1]

    alone = [outcomes([index])[0] for index in range(len(CELLS[field]))]
    for size in [2] * 15 + [4] * 5 + [60]:
        chosen = rng.integers(len(alone), size=size).tolist()
        assert outcomes(chosen) == [alone[index] for index in chosen], [CELLS[field][index] for index in chosen]
