"""The `neighbors` type as users run it: the two examples, and a service whose processes are killed."""

import csv
import json
import os
import runpy
import shutil
import signal

import numpy as np
import pytest
from sklearn.cluster import DBSCAN

from tests.folder import ROOT, eventually
from tests.plugins.neighbors.scans import blobs, distances
from tests.runtime.service.test_faults import append, is_running, workers


def run_example(folder, name, data):
    shutil.copy(ROOT / f"configs/{name}.yaml", folder.path)
    with (folder.path / folder.write(f"data/{data}", "")).open("w") as file:
        runpy.run_path(ROOT / "configs/generate.py")[data.partition(".")[0]](file)
    folder.streamkit("run", f"{name}.yaml")


def test_the_example_of_near_duplicates(folder):
    run_example(folder, "duplicates", "posts.jsonl")
    embeddings = [post["embedding"] for post in folder.lines("data/posts.jsonl")]
    apart = distances(embeddings, embeddings, "cosine")
    apart[~np.tri(4000, k=-1, dtype=bool) | np.tri(4000, k=-2001, dtype=bool)] = np.inf
    expected = np.flatnonzero(apart.min(axis=1) <= 0.02)
    rows = list(csv.DictReader((folder.path / "out/duplicates.csv").read_text("utf-8-sig").splitlines()))
    assert 50 < len(rows) < 80  # some of the 80 repeats come too late
    assert [(row["record_id"], row["neighbor_record_id"], float(row["distance"])) for row in rows] == [
        (f"post-{i}", f"post-{apart[i].argmin()}", pytest.approx(apart[i].min())) for i in expected
    ]


def test_the_example_of_hotspots(folder):
    run_example(folder, "hotspots", "pickups.csv")
    (summary,) = folder.lines("out/hotspots.jsonl")
    latest = np.loadtxt(folder.path / "data/pickups.csv", delimiter=",", skiprows=1, usecols=(1, 2))[-10_000:]
    peer = DBSCAN(eps=100 / 6_371_008.8, min_samples=25, metric="haversine").fit(np.radians(latest))
    found = summary["result"]["dbscan"]
    assert summary["result"]["positions"] == list(range(20_000, 30_000))
    assert found["labels"] == peer.labels_.tolist() and found["core"] == peer.core_sample_indices_.tolist()
    assert len(found["clusters"]) == 4
    assert distances([found["clusters"][-1]["center"]], [[48.219, 11.625]], "haversine") < 30


def test_killed_workers_and_a_killed_service_change_no_output(folder, rng):
    def pipeline(name):
        near = {"type": "neighbors", "point": ["x", "y"], "keep": 2500, "nearest": 2, "analyses": {"mst": {}}}
        sections = {"source": {"file": "in.jsonl"}, "key": "k", "summaries": {"near": near}, "http": False}
        return folder.pipeline(f"{name}.yaml", name="p", state=name, sink={"file": f"{name}.jsonl"}, **sections)

    def written(name):
        return sorted(json.dumps(line) for line in folder.lines(f"{name}.jsonl") if line["final"])

    def is_written(count):
        return (folder.path / "out.jsonl").read_bytes().count(b'"kind":"row"') >= count

    lines = [json.dumps({"k": i % 2, "x": x, "y": y}) + "\n" for i, (x, y) in enumerate(blobs(rng, 18_000).tolist())]
    folder.write("out.jsonl", "")
    append(folder, "".join(lines[:6000]))
    service = folder.start("run", pipeline("out"), "--follow")
    for start in (6000, 10_000):
        eventually(lambda start=start: is_written(start), 300)
        append(folder, "".join(lines[start : start + 4000]))
        os.kill(workers(service)[0], signal.SIGKILL)
    eventually(lambda: is_written(14_000))
    assert folder.log(service).count("goes back to its last commit") == 2

    append(folder, "".join(lines[14_000:]))
    orphans = workers(service)
    service.kill()
    assert orphans and eventually(lambda: not any(map(is_running, orphans)), 10)
    folder.streamkit("run", "out.yaml", "--drain")
    folder.streamkit("run", pipeline("calm"), "--drain")
    assert written("out") == written("calm") and len(written("out")) == 18_000 + 2
