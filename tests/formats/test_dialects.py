"""Random tables, written in random dialects by other libraries, come back as they were."""

import csv
import gzip
import io
import json
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamkit.api import SECOND
from tests.formats.reading import Record, follow, read

KEYS = ["007", "NA", "kühl", "a b", "a,b", "x;y", "p|q", 'say "hi"', '5" pipe', "two\nlines", "1.50", "=1+1", "#3"]
NOTES = ["", "ok", "1,5", "a\tb", '"', '""', "one\n\nthree", "x\n1,2,3,4\ny", "{[", "back\\", "é"]
TIMES = [
    lambda t: str(t),
    lambda t: str(t * 1000),
    lambda t: f"{datetime.fromtimestamp(t, UTC):%Y-%m-%dT%H:%M:%SZ}",
    lambda t: f"{datetime.fromtimestamp(t, UTC):%Y-%m-%d %H:%M:%S.%f}",
    lambda t: datetime.fromtimestamp(t, timezone(timedelta(hours=-3.5))).isoformat(),
    lambda t: f"{datetime.fromtimestamp(t, UTC):%d %b %Y %I:%M:%S %p}",
]
PACKERS = [bytes, bytes, gzip.compress, lambda data: pa.compress(data, "zstd", asbytes=True)]
SETTINGS = {"key": "k", "time": "t"}


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def table(rng):
    keys = KEYS[: pick(rng, [4, len(KEYS)])]
    rows = []
    for _ in range(rng.integers(1, 40)):
        value = pick(rng, [round(rng.normal() * 3000, 2), float(rng.integers(-99, 99)), rng.normal() * 1e-9, None])
        time = int(rng.integers(10**9, 19 * 10**8))
        rows.append({"k": pick(rng, keys), "t": time, "v": value, "note": pick(rng, NOTES[: len(keys) - 2])})
    return rows


def delimited(rng, rows):
    """The text, the settings that it needs, and each record's line."""
    delimiter, end, decimal = pick(rng, ",;\t|"), pick(rng, ["\n", "\r\n", "\r"]), pick(rng, ".,")
    quoting, pad = pick(rng, [csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), pick(rng, ["", "", " "])
    names, time, grouped = rng.permutation(list(rows[0])).tolist(), pick(rng, TIMES), pick(rng, ["", ","])
    closing = pick(rng, ["", "", delimiter])

    def line(cells):
        csv.writer(text := io.StringIO(), delimiter=delimiter, quoting=quoting).writerow(pad + c + pad for c in cells)
        return text.getvalue().removesuffix("\r\n") + closing + end

    def number(value):
        if value is None:
            return pick(rng, ["", "NA", "N/A", "null", "NaN"])
        text = format(value, grouped)
        return text.translate(str.maketrans(".,", ",.")) if decimal == "," else text

    headless = rng.random() < 0.2
    titles = pick(rng, ["", "", f"Cold room, March{end}{end}", f"# export{delimiter * 3}{end}"])
    text, lines = "" if headless else titles + line(map(pick(rng, [str, str.upper]), names)), []
    for row in rows:
        text += pick(rng, ["", "", "", "", end, delimiter * 3 + end])
        lines.append(len(text.splitlines()) + 1)
        cells = row | {"t": time(row["t"]), "v": number(row["v"])}
        text += line(cells[name] for name in names)
    return text.removesuffix(pick(rng, ["", end])), {"columns": names} if headless else {}, lines


def expected(rows, lines):
    return [Record(line, row["k"], row["t"] * SECOND, row["v"]) for row, line in zip(rows, lines, strict=True)]


@pytest.mark.parametrize("seed", range(2))
def test_delimited_text(tmp_path, seed):
    rng = np.random.default_rng(seed)
    for _ in range(60):
        text, settings, lines = delimited(rng, rows := table(rng))
        encoding = pick(rng, ["utf-8", "utf-8", "utf-8-sig", "cp1252", "utf-16"])
        settings |= SETTINGS | {"encoding": encoding}
        content, wanted = text.encode(encoding), (expected(rows, lines), [])
        block = pick(rng, [2**20, 2**20, 300])
        assert read(tmp_path, pick(rng, PACKERS)(content), block=block, **settings) == wanted, text
        assert follow(tmp_path, content, rng.integers(len(content), size=3), **settings) == wanted, text


@pytest.mark.parametrize("seed", range(2))
def test_json(tmp_path, seed):
    rng = np.random.default_rng(seed)
    for _ in range(60):
        rows, time, spell = table(rng), pick(rng, [int, float, *TIMES]), pick(rng, [float, float, str])
        listed, indent, end = rng.random() < 0.5, pick(rng, [None, None, 2]), pick(rng, ["\n", "\r\n"])
        escaped = rng.random() < 0.5
        text, lines = "[" * listed + pick(rng, ["", "\n"]), []
        for row in rows:
            record = {"k": row["k"], "t": time(row["t"]), "more": [{"note": row["note"]}], "in": {"v": None}}
            if row["v"] is not None:
                record["in"]["v"] = spell(row["v"])
            elif lines:
                record["in"] = pick(rng, [None, {}, {"v": float("nan")}, {"v": "N/A"}])
            text += ("," * listed + pick(rng, ["\n", "\n\n", *[""] * listed])) * bool(lines)
            lines.append(text.count("\n") + 1)
            text += json.dumps(record, indent=indent, ensure_ascii=escaped)
        content = (
            (text + "]" * listed + pick(rng, ["", "\n"])).replace("\n", end).encode(pick(rng, ["u8", "utf-8-sig"]))
        )
        settings = SETTINGS | {"summaries": {"s": {"type": "recorder", "value": "in.v"}}}
        name, wanted = pick(rng, ["in.json", "in.jsonl", "in.txt"]), (expected(rows, lines), [])
        assert read(tmp_path, pick(rng, PACKERS)(content), name, block=pick(rng, [2**20, 300]), **settings) == wanted
        if not (listed or indent):
            assert follow(tmp_path, content, rng.integers(len(content), size=3), name, **settings) == wanted


def test_parquet(tmp_path, rng):
    for _ in range(40):
        rows = table(rng)
        given = pa.Table.from_pylist(rows)
        key = pick(rng, [pa.string(), pa.large_string(), pa.binary(), pa.dictionary(pa.int32(), pa.string())])
        unit, zone = pick(rng, ["ms", "us", "ns"]), pick(rng, [None, "UTC", "Asia/Tokyo"])
        columns = {
            "K": given["k"].cast(key),
            "t": pick(rng, [given["t"], given["t"].cast(pa.timestamp("s")).cast(pa.timestamp(unit, zone))]),
            "v": given["v"].cast(pick(rng, [pa.float64(), pa.string()])),
        }
        pq.write_table(pa.table(columns), file := io.BytesIO(), row_group_size=pick(rng, [7, 1000]))
        content, name = pick(rng, PACKERS)(file.getvalue()), pick(rng, ["in.parquet", "part-0"])
        found = read(tmp_path, content, name, block=pick(rng, [2**20, 100]), **SETTINGS)
        assert found == (expected(rows, range(1, len(rows) + 1)), [])
