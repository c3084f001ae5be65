import json
import os
from pathlib import Path

import anyio
import psutil
import pytest

from streamkit.api import UsageError
from streamkit.cli.bounded import run_bounded
from streamkit.config.load import build
from streamkit.output import ResultBatch
from streamkit.output.formats import SUFFIXES
from streamkit.output.geojson import GeoJsonEncoder
from streamkit.output.staging import StagedFile
from streamkit.results.reader import ResultReader
from streamkit.runtime.runner import Runner
from tests.results.written import PLAN, records_of

NAMES = [f"out{suffix}" for suffixes in SUFFIXES.values() for suffix in (*suffixes, suffixes[0].upper())]
CENTERS = {"type": "k-center", "point": ["lat", "lon"], "metric": "haversine", "k": 2}


def pipeline(folder, sink, live=False, summary=CENTERS):
    given = {"source": {"file": "in.csv"}, "summaries": {"s": summary}, "sink": {"file": sink}, "http": False}
    return build(given, folder.path / "p.yaml", live=live)


def run(folder, sink, drain):
    anyio.run(Runner(pipeline(folder, sink, drain), drain=drain).run)


@pytest.mark.parametrize("drain", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_every_name_of_every_format_works_in_every_mode(folder, name, drain):
    folder.write("in.csv", "lat,lon\n60,10\n-30,150\n")
    run(folder, name, drain)
    if name.lower().endswith(".geojson"):
        features = json.loads((folder.path / name).read_text())["features"]
        points = [feature["geometry"]["coordinates"][::-1] for feature in features]
    else:
        with ResultReader([folder.path / name]) as reader:
            points = [center["point"] for record in reader.records() for center in record.result["centers"]]
    assert points == [[60, 10], [-30, 150]]
    if drain:
        with pytest.RaisesGroup(
            pytest.RaisesExc(UsageError, match="a plain run would"), flatten_subgroups=True, allow_unwrapped=True
        ):
            run(folder, name, drain=False)


@pytest.mark.parametrize("name", ["out.npy", "out.jsonl.gz", "out.xlsx", "out.arrow"])
def test_a_format_that_cannot_be_written_is_refused(folder, name):
    with pytest.raises(UsageError, match="writes no"):
        pipeline(folder, name)


def test_a_map_needs_places_on_earth(folder):
    with pytest.raises(UsageError, match="under the metric haversine"):
        pipeline(folder, "out.geojson", summary=CENTERS | {"metric": "euclidean"})


def test_a_live_map_holds_each_result_once():
    content = b""
    for versions in ([(0, False, 1)], [(0, False, 2), (0, True, 3), (1, False, 4)], [(1, False, 5)]):
        records = [records_of("a/1", day, "0@0", final, count)[1] for day, final, count in versions]
        content = GeoJsonEncoder().updated(content, ResultBatch(PLAN, "results", records))
    assert [feature["properties"]["summary_count"] for feature in json.loads(content)["features"]] == [3, 3, 5, 5]


def test_a_staged_file_is_closed_before_it_is_renamed_and_its_folder_is_then_synced(tmp_path, monkeypatch):
    def open_files():
        return sum(Path(file.path).parent == tmp_path for file in psutil.Process().open_files())

    staged, events = StagedFile(tmp_path / "out"), []
    assert open_files() == 1
    monkeypatch.setattr(
        os, "fsync", lambda descriptor: events.append(os.path.samestat(os.fstat(descriptor), tmp_path.stat()))
    )
    monkeypatch.setattr(Path, "replace", lambda *_: events.append(f"renamed with {open_files()} open"))
    staged.complete()
    staged.publish()
    assert events == [False, "renamed with 0 open", True]


@pytest.mark.parametrize(("buckets", "words"), [(1, "% of the input's 4.0 kB."), (2000, "`streamkit tune` shows")])
def test_a_bounded_run_compares_its_output_with_its_input(folder, capsys, buckets, words):
    folder.write("in.csv", "v\n" + "1\n2\n" * 1000)
    run_bounded(pipeline(folder, "out.jsonl", summary={"type": "max-error", "value": "v", "buckets": buckets}))
    assert words in capsys.readouterr().err
