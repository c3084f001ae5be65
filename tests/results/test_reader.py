import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamkit.api import Sink, UsageError
from streamkit.config.load import build
from streamkit.output import ResultBatch, encoder, format_of, parquet
from streamkit.results.reader import ResultReader, Selection
from tests.results.written import DAY, PLAN, SETTINGS, by_id, read, records_of


def write(path, records, flat=False):
    batch = ResultBatch(PLAN, "results", records)
    file = encoder(format_of(path), ResultBatch(PLAN, "results"), flat=flat)
    path.write_bytes(file.encode(batch) + file.finish())
    return path


@pytest.fixture(params=["out.jsonl", "flat.jsonl", "out.csv", "out.tab", "out.parquet"])
def store(request, tmp_path):
    return lambda records, before="": write(tmp_path / (before + request.param), records, "flat" in request.param)


def test_every_format_gives_back_what_was_written(store):
    records = [record for key in ("007/a%2Fb", '-x/"y,\n') for day in (0, 1) for record in records_of(key, day)]
    path = store(records)
    assert read(path) == read(path, path) == by_id(records)
    columns = ["id", "item", "key.unit", "field", "first_time", "value", "window_end"]
    with ResultReader([path], Selection(summary=["max-error", "seg*"])) as reader:
        found = pa.concat_tables(reader.tables(columns))
    truth = ResultBatch(PLAN, "results", [record for record in records if record.type != "k-center"]).table()
    order = [("id", "ascending"), ("item", "ascending")]
    assert found.sort_by(order).equals(truth.select(columns).sort_by(order))


def test_a_selection_takes_its_series_and_days(store):
    path = store([record for key in ("a/1", "a/12", "b/1") for day in range(3) for record in records_of(key, day)])
    assert read(path, key="a/1", start=DAY, end=2 * DAY) == by_id(records_of("a/1", 1))
    assert read(path, key="*/1", field="=t*p", start=2 * DAY) == by_id(records_of("a/1", 2) + records_of("b/1", 2))
    assert read(path, field="temp") == []


def test_the_last_version_counts_and_a_final_one_is_last(tmp_path):
    early, later, final, replay = (
        records_of("a/1", 0, "0@0", final, n) for final, n in ((False, 1), (False, 2), (True, 3), (True, 4))
    )
    assert read(write(tmp_path / "a.jsonl", early + final + later)) == by_id(final)
    assert read(write(tmp_path / "a.csv", early + later)) == by_id(later)
    assert read(write(tmp_path / "a.jsonl", later[:2] + early[:2])) == by_id(later[:2])
    assert read(write(tmp_path / "a.pq", final), write(tmp_path / "b.pq", replay)) == by_id(replay)


def test_bounded_runs_that_write_one_id_all_count_unless_they_agree(store, tmp_path):
    monday, tuesday = records_of("a/1", 0, count=1)[:2], records_of("a/1", 0, count=2)[:2]
    paths = store(monday, "a"), store(tuesday, "b"), write(tmp_path / "again.jsonl", monday)
    assert read(*paths) == by_id(monday + tuesday)


def test_a_question_reads_only_the_row_groups_that_it_needs(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_GROUP_BYTES", 10_000)
    records = [r for day in range(20) for key in range(20) for r in records_of(f"k/{key}", day) if r.kind == "row"]
    path, groups, original = write(tmp_path / "out.parquet", records), [], pq.ParquetFile.read_row_group
    monkeypatch.setattr(pq.ParquetFile, "read_row_group", lambda *a, **k: groups.append(a[1]) or original(*a, **k))
    assert read(path, key="k/7", start=5 * DAY, end=6 * DAY) == by_id(records_of("k/7", 5)[2:])
    assert len(groups) <= 2 < 15 < pq.read_metadata(path).num_row_groups
    assert "ns" not in {getattr(field.type, "unit", "") for field in pq.read_schema(path)}


def test_a_table_that_another_tool_cut_into_row_groups_is_read_whole(tmp_path):
    records = records_of("a/1", 0) + records_of("a/1", 1)
    table = ResultBatch(PLAN, "results", records).table()
    pq.write_table(table, tmp_path / "cut.parquet", row_group_size=1)
    assert read(tmp_path / "cut.parquet") == by_id(records)
    pq.write_table(table.take(np.arange(len(table))[::-1]), tmp_path / "turned.parquet")
    with pytest.raises(UsageError, match="not together"):
        read(tmp_path / "turned.parquet")


def test_a_scan_sees_a_growing_file_as_it_was_opened(tmp_path):
    path = write(tmp_path / "out.jsonl", first := records_of("a/1", 0))
    whole = path.read_bytes()
    path.write_bytes(whole + whole[:50])
    with ResultReader([path]) as reader:
        with path.open("ab") as file:
            file.write(b"}\nmore\n")
        assert by_id(reader.records()) == by_id(reader.records()) == by_id(first)


def test_a_line_that_is_cut_anywhere_is_left_out_and_a_whole_one_needs_no_line_end(tmp_path, caplog):
    records = records_of("ä/1", 0)[:2]
    whole = (path := write(tmp_path / "out.jsonl", records)).read_bytes()
    second = whole.index(b"\n") + 1
    ends = [end for end in range(second + 1, len(whole) - 1) if end < second + 15 or whole[end - 1] in b"}\xc3"]
    for end in ends:
        path.write_bytes(whole[:end])
        assert read(path) == by_id(records[:1])
    path.write_bytes(whole.rstrip())
    assert read(path) == by_id(records)
    assert caplog.text.count("half written") == len(ends)


@pytest.mark.parametrize("name", ["out.csv", "flat.jsonl"])
def test_a_result_whose_last_flat_row_is_cut_is_not_taken_for_whole(tmp_path, name):
    records = records_of("a/1", 0)[:1]
    whole = (path := write(tmp_path / name, records, flat=True)).read_bytes().rstrip()
    path.write_bytes(whole)
    assert read(path) == by_id(records)
    path.write_bytes(whole[:-99])
    with pytest.raises(UsageError, match="half written"):
        read(path)


def test_kafkas_chunks_are_joined(folder):
    whole = records_of("a/1", 0)[0].as_dict()
    chunks = [
        whole | {"id": f"{whole['id']}.{index}", "result": {"buckets": [bucket]}, "chunk": {"index": index, "of": 2}}
        for index, bucket in enumerate(whole["result"]["buckets"])
    ]
    assert read(folder.path / folder.jsonl("topic.jsonl", [chunks[0], *chunks])) == [whole]
    with pytest.raises(UsageError, match="a chunk is missing"):
        read(folder.path / folder.jsonl("topic.jsonl", chunks[:1]))


def test_a_pipeline_stands_for_its_sink_and_for_settings_that_a_table_lacks(folder):
    records = [records_of("a/1", 0)[0]]
    pq.write_table(ResultBatch(PLAN, "results", records).table().drop_columns("settings"), folder.path / "o.pq")
    summaries = {"max-error": {"type": "max-error", **SETTINGS["max-error"]}}
    file = folder.pipeline("p.yaml", source={"file": "in.csv"}, summaries=summaries, sink={"file": "o.pq"})
    assert read(folder.path / file) == by_id(records)
    assert "settings" not in read(folder.path / "o.pq")[0]


@pytest.mark.parametrize("text", ["{", "[]", '{"kind": "summary"}', "k,t\n", json.dumps({"item": 1}), "\xff"])
def test_other_files_are_refused_with_their_line(folder, text):
    with pytest.raises(UsageError, match=r"other:2: not a summary"):
        read(folder.path / folder.write("other", b"\n" + text.encode("latin-1") + b"\n"))


def test_a_damaged_parquet_file_is_refused(tmp_path):
    path = write(tmp_path / "out.parquet", records_of("a/1", 0))
    chunk = next(c for i in range(9) if (c := pq.read_metadata(path).row_group(0).column(i)).path_in_schema == "id")
    content = bytearray(path.read_bytes())
    content[chunk.data_page_offset + chunk.total_compressed_size - 5] ^= 1
    for damaged in (content, content[:100]):
        path.write_bytes(damaged)
        with pytest.raises(UsageError, match="damaged"):
            read(path)


@pytest.mark.parametrize("form", ["messages", "flat messages", "dicts", "tables"])
def test_a_sink_of_any_kind_is_read_once_through_its_connector(tmp_path, form):
    records = records_of("a/1", 0) + records_of("b/1", 0)
    batch = ResultBatch(PLAN, "results", records)
    items = {
        "messages": batch.messages()[1],
        "flat messages": batch.messages(flat=True)[1],
        "dicts": batch.dicts(),
        "tables": [parquet.to_microseconds(batch.table()[start : start + 3]) for start in range(0, 12, 3)],
    }

    class Server(Sink):
        name = "server"

        def read(self, context):
            return iter(items.pop(form))

    given = {"source": {"file": "in.csv"}, "summaries": {"s": {"type": "segments", **SETTINGS["segments"]}}}
    pipeline = build(given, tmp_path / "p.yaml").with_sinks(Server(None), Server(None, "rejected"))
    with ResultReader([pipeline], Selection(key="a/*")) as reader:
        assert by_id(reader.records()) == by_id(records[:4])
        assert sum(map(len, reader.tables(["id"]))) == 6
