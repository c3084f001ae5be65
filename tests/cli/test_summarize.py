import json

import numpy as np
import pytest

from streamkit.api import UsageError
from streamkit.cli import flags
from streamkit.cli.terminal import sparkline

SHAPE = ["summarize", "max-error", "in.csv", "--value", "v", "--buckets", "2"]


def test_an_awkward_file_needs_no_yaml(folder):
    folder.write("in.csv", "ü|05/06/2021|07:00|1,5\nü|05/06/2021|07:30|-999\nx|05/06/2021|08:00|7\n".encode("cp1252"))
    source = "--delimiter | --decimal , --encoding cp1252 --columns k,day,hour,v --missing-values -999 --where k=ü"
    time = ["--time", "day,hour", "--time-format", "%d/%m/%Y %H:%M", "--timezone", "Europe/Berlin", "--window", "1d"]
    line = json.loads(folder.streamkit(*SHAPE, *source.split(), *time, "--key", "k").stdout)
    (bucket,) = line["result"]["buckets"]
    assert (line["key"], line["missing"], bucket["value"], bucket["first_time"]) == (
        "ü",
        1,
        1.5,
        "2021-06-05T05:00:00Z",
    )


def test_flags_may_come_first_and_hold_a_mapping(folder):
    arguments = ["--point=x,y", "--analyses", "{mst: {}}", "neighbors", "-"]
    done = folder.streamkit("summarize", *arguments, stdin="x,y\n0,0\n3,4\n")
    assert json.loads(done.stdout)["result"]["mst"]["weight"] == 5


@pytest.mark.parametrize(
    ("arguments", "sections", "message"),
    [
        ("max-error", {}, "give a type and a file"),
        ("max-error in.csv --value v --bukets 2", {}, "did you mean 'buckets'"),
        ("max-error in.csv --value --buckets 2", {}, "--value needs a value"),
        ("max-error in.csv --value v", {}, "--buckets is required"),
        ("max-error in.csv --buckets 2", {}, "--value is required"),
        ("max-error in.csv --value v --buckets 0", {}, "--buckets: "),
        ("archive in.csv --value v", {}, "^archive: it needs --time"),
        ("segments in.csv --value v --tolerance -1", {}, "--tolerance: "),
        ("max-error in.csv --value v --buckets 2", {"window": {"size": "1x"}}, "--window: '1x' is not a duration"),
        ("max-error in.csv --value v --buckets 2", {"time": {"unit": "ms"}}, "name it with --time"),
        ("max-error in.csv --value v --buckets 2", {"sink": {"file": "in.csv"}}, "--output: in.csv is also the source"),
    ],
)
def test_mistakes_are_named_as_flags(arguments, sections, message):
    with pytest.raises(UsageError, match=message):
        summary, files = flags.summary_and_files(arguments.split())
        flags.pipeline({"source": {"file": files}, **sections}, summary)


def test_a_terminal_gets_a_table_a_sparkline_and_the_certificate(folder):
    folder.write("in.csv", "k,v\na,1\na,2\n[red]\x1b[2J,10\n[red]\x1b[2J,10\n")
    shown = folder.on_a_terminal(*SHAPE)
    assert "▁▁██" in shown and "max-error of 4 records" in shown and "Error: at most 0.5." in shown
    shown = folder.on_a_terminal(*SHAPE, "--key", "k")
    assert "[red]\\x1b[2J" in shown and "\x1b[2J" not in shown


def test_a_sparkline_keeps_a_spike_narrower_than_a_character():
    buckets = [(0, 499, 0), (500, 500, 9), (501, 999, 0)]
    assert sparkline([{"first": a, "last": b, "value": value} for a, b, value in buckets], 4) == "▁▁█▁"


def test_where_reads_true_as_yaml_does_and_a_dash_is_standard_output(folder):
    folder.write("in.csv", "ok,v\nTrue,1\nFalse,2\nTRUE,3\n")
    assert json.loads(folder.streamkit(*SHAPE, "--where", "ok=true", "-o", "-").stdout)["count"] == 2
    assert [path.name for path in folder.path.iterdir()] == ["in.csv"]


@pytest.mark.parametrize(
    "arguments",
    [
        ["summarize", "max-error", "in.csv", "--time", "a", "--time=b"],
        ["summarize", "max-error", "in.csv", "-o", "a.csv", "--output", "b.csv"],
        ["verify", "p.yaml", "--written", "a", "--written", "b"],
    ],
)
def test_a_flag_that_takes_one_value_is_refused_twice(folder, arguments):
    assert "is given twice" in folder.streamkit(*arguments, status=2).stderr


def test_a_name_with_a_comma_wins_over_a_list(folder):
    content = '"Date, UTC","Temp, F","site, room",a,b\n2024-01-01,40.5,x,1,2\n'
    flags = ["--time", "Date, UTC", "--value", "Temp, F", "--key", "site, room", "--key", "a,b", "--buckets", 1]
    line = json.loads(folder.streamkit("summarize", "max-error", folder.write("in.csv", content), *flags).stdout)
    assert (line["key"], line["result"]["buckets"][0]["value"], "field" in line) == ("x/1/2", 40.5, False)
    quoted = ["--value", '"Temp, F"', "--buckets", 1]
    assert json.loads(folder.streamkit("summarize", "max-error", "-", *quoted, stdin=content).stdout)["count"] == 1


def test_an_attached_array_counts_towards_the_size_of_the_input(folder, rng):
    folder.write("in.csv", "name\n" + "a\n" * 100)
    np.save(folder.path / "vectors.npy", rng.normal(size=(100, 8)))
    flags = ("--attach", "v=vectors.npy", "--point", "v", "--k", 1, "-o", "out.jsonl")
    assert "of the input's 6.7 kB" in folder.streamkit("summarize", "k-center", "in.csv", *flags).stderr
