"""Each record's value is its number, so the values that are read show any loss, repeat or disorder."""

import bz2
import gzip
import json
import lzma
import os
import random
import shutil
import time

import psutil
import pyarrow as pa
import pytest

from streamkit.api import Format, StreamkitError, Table, UsageError
from streamkit.codec import seal, unseal
from streamkit.connectors.files.follow import FollowedFiles, registry, source
from streamkit.formats.choice import FormatChoice
from tests.runtime.toys import toy_pipeline

T0 = 1_700_000_000


class Reader:
    def __init__(self, place, monkeypatch):
        monkeypatch.setattr(source, "_LOOKING_SHARE", 1e9)
        self.place, self.sections = place, {"source": {"file": "in*"}}
        self.splits = self.positions = None
        self.values, self.rejected, self.places = [], [], []

    def append(self, name, numbers):
        text = numbers if isinstance(numbers, str) else lines(numbers)
        with (self.place / name).open("a") as file:
            file.write(text)

    def move(self, name, to):
        (self.place / name).rename(self.place / to)

    def copy(self, name, to):
        shutil.copy(self.place / name, self.place / to)

    def truncate(self, name):
        os.truncate(self.place / name, 0)

    def stop(self):
        if self.splits:
            self.splits.close()
        self.splits = None

    def read_once(self, drain=False):
        if not self.splits:
            pipeline = toy_pipeline(self.place, **self.sections)
            self.splits = source.FollowedFilesReader(pipeline.context(drain=drain), self.positions)
        reading = self.splits.read_now()
        self.positions = unseal(seal(reading.positions))
        if (batch := reading.batch) is not None:
            self.values += batch.columns["number", ("v",)].values.astype(int).tolist()
            self.places += zip(batch.splits.tolist(), batch.offsets.tolist(), strict=True)
            self.rejected += [line["source"]["line"] for line in batch.rejected]
        return reading

    def read(self, drain=False):
        if drain:
            self.stop()
        while not self.read_once(drain).caught_up:
            pass
        self.read_once(drain)
        return self.values


def lines(numbers):
    return "".join(json.dumps({"ts": T0 + number, "v": number}) + "\n" for number in numbers)


@pytest.fixture
def reader(tmp_path, monkeypatch):
    reader = Reader(tmp_path, monkeypatch)
    yield reader
    reader.stop()


@pytest.fixture(params=["running", "stopped"])
def pause(request, reader):
    """Reads what is there. What the test does next happens while the reader runs, or while it is stopped."""
    return lambda: (reader.read(), request.param == "stopped" and reader.stop())


def test_half_a_line_waits_for_its_end_or_for_a_drain(reader, pause):
    text = lines(range(3))
    reader.append("in.jsonl", text[:40])
    pause()
    assert reader.values == [0]
    reader.append("in.jsonl", text[40:-1])
    assert reader.read() == [0, 1]
    assert reader.read(drain=True) == reader.read(drain=True) == [0, 1, 2]
    assert reader.rejected == []


@pytest.mark.parametrize("rotated", ["in.jsonl.1", "in-old.jsonl", "archived.jsonl"])
def test_a_rotated_file_is_read_to_its_end_first(reader, pause, rotated):
    reader.append("in.jsonl", range(100))
    pause()
    reader.append("in.jsonl", range(100, 150))
    reader.move("in.jsonl", rotated)
    reader.append("in.jsonl", range(150, 300))
    pause()
    reader.append(rotated, [300])  # its writer has not noticed yet
    assert reader.read() == list(range(301))
    assert len(set(reader.places)) == 301


@pytest.mark.parametrize("source", ["in*", "in.jsonl"])
@pytest.mark.parametrize("first", [3, 200])
def test_copy_and_truncate(reader, pause, source, first):
    reader.sections = {"source": {"file": source}}
    reader.append("in.jsonl", range(first))
    pause()
    reader.append("in.jsonl", range(first, 250))
    reader.copy("in.jsonl", "in.jsonl.1")
    reader.truncate("in.jsonl")
    reader.append("in.jsonl", range(250, 900))
    assert reader.read() == list(range(900))


@pytest.mark.parametrize("between", [0, 20])
def test_a_copy_that_is_seen_before_the_truncation(reader, between):
    reader.append("in.jsonl", range(200))
    reader.read()
    reader.append("in.jsonl.1", "")
    reader.read()
    reader.copy("in.jsonl", "in.jsonl.1")
    reader.append("in.jsonl", range(200, 200 + between))
    reader.read()
    reader.truncate("in.jsonl")
    reader.append("in.jsonl", range(200 + between, 300))
    assert reader.read() == reader.read(drain=True) == list(range(300))


@pytest.mark.parametrize("way", ["copy", "slow copy", "pack"])
def test_a_file_that_is_rotated_while_it_waits_its_turn(reader, monkeypatch, way):
    monkeypatch.setattr(source, "BATCH_BYTES", 500)
    monkeypatch.setattr(source, "GLANCE_BYTES", 500)
    reader.sections["time"] = "ts"
    reader.append("in-old.jsonl", range(200))
    reader.append("in.jsonl", range(200, 300))
    reader.read_once()
    if way == "pack":
        (reader.place / "in.jsonl.1.gz").write_bytes(gzip.compress(lines(range(200, 300)).encode()))
        (reader.place / "in.jsonl").unlink()
    else:
        reader.copy("in.jsonl", "in.jsonl.1")
        while way == "slow copy" and 250 not in reader.values:
            reader.read_once()
        reader.truncate("in.jsonl")
    reader.append("in.jsonl", range(300, 400))
    assert reader.read() == reader.read(drain=True) == list(range(400))


def test_a_start_between_the_copy_and_the_truncation(reader):
    reader.append("in.jsonl", range(200))
    reader.copy("in.jsonl", "in.jsonl.1")
    reader.read()
    reader.truncate("in.jsonl")
    reader.append("in.jsonl", range(200, 300))
    assert reader.read() == reader.read(drain=True) == list(range(300))


@pytest.mark.parametrize("known", [0, 100, 200, 220])
@pytest.mark.parametrize("copied", [50, 200])
def test_a_drain_that_starts_between_the_copy_and_the_truncation(reader, known, copied):
    reader.append("in.jsonl", range(known))
    reader.read(drain=True)
    reader.stop()
    reader.append("in.jsonl", range(known, 200))
    reader.append("in.jsonl.1", range(copied))
    for _ in range(2):
        reader.read_once(drain=True)
    reader.append("in.jsonl.1", range(copied, 200))
    reader.truncate("in.jsonl")
    reader.append("in.jsonl", range(max(known, 200), 500))
    while not reader.read_once().ended:
        pass
    assert sorted(reader.values) == list(range(500))
    assert len(reader.read(drain=True)) == 500


def test_a_drain_reads_a_file_and_its_copy_once(reader, monkeypatch):
    reader.sections["time"] = "ts"
    reader.append("in.jsonl", range(3))
    reader.copy("in.jsonl", "in.jsonl.1")
    assert not reader.read_once(drain=True).ended
    monkeypatch.setattr(registry, "SETTLE_SECONDS", -1)
    assert reader.read_once().ended
    assert reader.values == [0, 1, 2]


@pytest.mark.parametrize("drain", [False, True])
def test_a_truncation_between_the_listing_and_the_comparison_with_the_copy(reader, monkeypatch, drain):
    reader.append("in.jsonl", range(200))
    reader.read()
    reader.stop()
    reader.copy("in.jsonl", "in.jsonl.1")
    hold_back = registry.FileRegistry._examine_new_files

    def truncate_and_hold_back(self, listed):
        reader.truncate("in.jsonl")
        hold_back(self, listed)

    monkeypatch.setattr(registry.FileRegistry, "_examine_new_files", truncate_and_hold_back)
    assert reader.read(drain) == list(range(200))


def test_a_file_that_is_truncated_between_its_listing_and_its_first_read(reader, monkeypatch):
    reader.sections["time"] = "ts"
    reader.append("in.jsonl", range(200))
    look = registry.FileRegistry.look

    def look_and_rotate(self):
        look(self)
        monkeypatch.setattr(registry.FileRegistry, "look", look)
        reader.copy("in.jsonl", "in.jsonl.1")
        reader.truncate("in.jsonl")
        reader.append("in.jsonl", range(200, 220))

    monkeypatch.setattr(registry.FileRegistry, "look", look_and_rotate)
    assert reader.read() == list(range(220))


def test_a_file_goes_on_in_its_rotated_copy_after_the_original_is_gone(reader):
    reader.append("in.jsonl", range(100))
    reader.read()
    reader.stop()
    reader.append("in.jsonl", range(100, 150))
    reader.copy("in.jsonl", "in.jsonl.1")
    (reader.place / "in.jsonl").unlink()
    assert reader.read(drain=True) == list(range(150))


def test_a_short_file_of_another_name_may_be_alike_by_chance(reader, monkeypatch):
    reader.append("in.jsonl", range(5))
    reader.read()
    reader.copy("in.jsonl", "in2.jsonl")
    assert len(reader.read()) == 5
    monkeypatch.setattr(registry, "SETTLE_SECONDS", -1)
    assert reader.read() == [*range(5), *range(5)]


@pytest.mark.parametrize("more", [2, 500])
def test_a_truncated_file_begins_anew_under_a_new_number(reader, pause, more):
    reader.append("in.jsonl", range(100))
    pause()
    reader.truncate("in.jsonl")
    reader.append("in.jsonl", range(100, 100 + more))
    assert reader.read() == list(range(100 + more))
    assert reader.places[100] == (1, 1)
    reader.read()
    assert len(reader.positions["files"]) == 1


def test_a_file_that_is_saved_again_goes_on(reader, pause):
    reader.append("in.jsonl", range(100))
    pause()
    reader.append("draft", range(120))
    reader.move("draft", "in.jsonl")
    assert reader.read() == list(range(120))


def test_a_folder_that_is_copied_elsewhere_goes_on(reader, tmp_path_factory):
    reader.append("in.jsonl", range(100))
    reader.read()
    reader.stop()
    reader.place = shutil.copytree(reader.place, tmp_path_factory.mktemp("moved") / "data")
    reader.append("in.jsonl", [100])
    assert reader.read() == list(range(101))


def test_a_deleted_file_is_read_to_its_end_and_forgotten(reader, monkeypatch):
    reader.append("in.jsonl", range(5))
    reader.read()
    reader.append("in.jsonl", lines(range(5, 8))[:-1])
    (reader.place / "in.jsonl").unlink()
    monkeypatch.setattr(registry, "SETTLE_SECONDS", -1)
    assert reader.read() == reader.read() == list(range(8))
    assert reader.positions["files"] == []


def test_the_files_of_a_deleted_folder_are_forgotten(reader, pause):
    reader.sections = {"source": {"file": "logs/*/in.jsonl"}}
    for day in range(3):
        (reader.place / f"logs/{day}").mkdir(parents=True)
        reader.append(f"logs/{day}/in.jsonl", [day])
    pause()
    for day in range(2):
        shutil.rmtree(reader.place / f"logs/{day}")
    reader.stop()
    assert reader.read() == reader.read() == [0, 1, 2]
    assert len(reader.positions["files"]) == 1


def test_a_source_that_is_away_for_a_while_is_not_read_again(reader):
    reader.sections = {"source": {"file": "logs/*/in.jsonl"}}
    (reader.place / "logs/0").mkdir(parents=True)
    reader.append("logs/0/in.jsonl", [0])
    reader.read()
    reader.stop()
    reader.move("logs", "away")
    assert reader.read() == reader.read() == [0]
    reader.move("away", "logs")
    assert reader.read() == [0]


def test_a_volume_that_is_mounted_late_is_not_read_again(reader):
    reader.sections = {"source": {"file": "logs/*.jsonl"}}
    (reader.place / "logs").mkdir()
    reader.append("logs/in.jsonl", [0])
    reader.read()
    reader.stop()
    reader.positions["files"][0]["device"] += 1
    reader.move("logs", "volume")
    (reader.place / "logs").mkdir()
    assert reader.read() == reader.read() == [0]
    reader.move("volume", "logs")
    assert reader.read() == [0]


def test_equal_headers_are_not_one_file(reader, pause):
    header = ",".join(f"column{i}" for i in range(300)) + ",v\n"

    def rows(numbers):
        return "".join("0," * 300 + f"{number}\n" for number in numbers)

    reader.append("in.csv", header)
    pause()
    reader.append("in.csv", rows(range(3)))
    reader.move("in.csv", "in.1.csv")
    reader.append("in.csv", header + rows(range(3, 6)))
    pause()
    (reader.place / "in.csv").unlink()
    reader.append("in.csv", header + rows(range(6, 12)))
    assert reader.read() == list(range(12))


@pytest.mark.parametrize("codec", ["gzip", "zstd"])
def test_a_file_goes_on_in_its_archive(reader, pause, codec):
    reader.append("in.jsonl", range(100))
    pause()
    reader.append("in.jsonl", range(100, 150))
    (reader.place / "in.jsonl.1.z").write_bytes(pa.compress(lines(range(150)).encode(), codec, asbytes=True))
    (reader.place / "in.jsonl").unlink()
    reader.append("in.jsonl", range(150, 200))
    assert reader.read() == reader.read(drain=True) == list(range(200))


def test_a_cut_off_archive_is_awaited_or_fails_a_drain(reader, caplog, monkeypatch):
    monkeypatch.setattr(registry, "SETTLE_SECONDS", -1)
    packed = gzip.compress(lines(range(1000)).encode())
    (reader.place / "in.jsonl.gz").write_bytes(packed[:-100])
    reader.read()
    assert "cut off" in caplog.text
    with pytest.raises(StreamkitError, match="cut off"):
        reader.read(drain=True)
    reader.stop()
    (reader.place / "in.jsonl.gz").write_bytes(packed)
    assert reader.read() == list(range(1000))


def test_a_drain_ends_where_the_files_ended_when_it_began(reader, monkeypatch):
    monkeypatch.setattr(source, "BATCH_BYTES", 500)
    text = lines(range(100))
    reader.append("in.jsonl", text[:2000])
    assert reader.read_once(drain=True).lag > 0
    reader.append("in.jsonl", text[2000:])
    reader.append("in2.jsonl", [100])
    while not reader.read_once().ended:
        pass
    assert reader.values == list(range(text.count("\n", 0, 2000)))
    assert (reader.read(drain=True), reader.rejected) == (list(range(101)), [])


@pytest.mark.parametrize("seed", range(6))
def test_backlogs_are_merged_by_time_through_any_restart(reader, monkeypatch, seed):
    chance = random.Random(seed)
    monkeypatch.setattr(source, "BATCH_BYTES", chance.choice([300, 4000]))
    monkeypatch.setattr(source, "GLANCE_BYTES", chance.choice([10, 400]))
    monkeypatch.setattr(source, "MOST_OPEN", 2)
    reader.sections["time"] = "ts"
    texts, bad, owner = [""] * 4, [], 0
    for number in range(400):
        owner = chance.randrange(4) if chance.random() < [1, 0.02][seed % 2] else owner
        texts[owner] += lines([number])
        if chance.random() < 0.05:
            texts[owner] += "{oops\n"
            bad.append(texts[owner].count("\n"))
    for number, text in enumerate(texts):
        reader.append(f"in{number}.jsonl", text)
    while not reader.read_once().caught_up:
        if chance.random() < 0.2:
            reader.stop()
    assert reader.values == list(range(400))
    assert sorted(reader.rejected) == sorted(bad)


@pytest.mark.parametrize("seed", range(12))
def test_any_mix_of_rotations_and_restarts(reader, monkeypatch, seed):
    chance = random.Random(seed)
    monkeypatch.setattr(source, "BATCH_BYTES", chance.choice([200, 10**6]))
    monkeypatch.setattr(source, "GLANCE_BYTES", 200)
    reader.sections = {"source": {"file": chance.choice(["in*", "in.jsonl"])}, "time": "ts"}
    count = 0

    def write():
        nonlocal count
        reader.append("in.jsonl", range(count, count := count + chance.choice([1, 5, 60])))

    for turn in range(8):
        write()
        while count - 1 not in reader.values:
            reader.read_once()
        write()
        for _ in range(chance.randrange(3)):
            reader.read_once()
        if chance.random() < 0.5:
            reader.stop()
        rotated, way = f"in.jsonl.{turn}", chance.choice(["rename", "copy", "pack", "none"])
        if way == "rename":
            reader.move("in.jsonl", rotated)
        elif way == "copy":
            reader.copy("in.jsonl", rotated)
            reader.truncate("in.jsonl")
        elif way == "pack":
            (reader.place / f"{rotated}.gz").write_bytes(gzip.compress((reader.place / "in.jsonl").read_bytes()))
            (reader.place / "in.jsonl").unlink()
    assert (reader.read(drain=True), reader.rejected) == (list(range(count)), [])


def test_a_wrong_clock_does_not_hold_its_file_back(reader):
    reader.sections["time"] = "ts"
    future = int(time.time()) - T0 + 10**6
    reader.append("in1.jsonl", [0, future, 2])
    reader.append("in2.jsonl", [1, 3])
    assert reader.read() == [0, future, 1, 2, 3]


@pytest.mark.parametrize(("most", "least"), [(5, 0), (60, 60)])
def test_many_files_need_few_descriptors_and_few_files_stay_open(reader, monkeypatch, most, least):
    monkeypatch.setattr(source, "MOST_OPEN", most)
    for number in range(60):
        reader.append(f"in{number}.jsonl", [number])
    assert reader.read() == list(range(60))
    assert least <= sum(file.path.startswith(str(reader.place)) for file in psutil.Process().open_files()) <= most


async def test_sources_that_cannot_be_followed(tmp_path):
    with pytest.raises(UsageError, match="standard input"):
        FollowedFiles(toy_pipeline(tmp_path, source={"file": "-"}).context())
    with pytest.raises(UsageError, match="matches no file"):
        async with FollowedFiles(toy_pipeline(tmp_path).context(drain=True)).open(0, None):
            pass


@pytest.fixture
def settled(monkeypatch):
    monkeypatch.setattr(registry, "SETTLE_SECONDS", -1)


def test_a_drain_leaves_half_a_number_until_the_file_is_old(reader, settled, caplog):
    reader.append("in.csv", "k,v\na,80\na,8")
    assert reader.read(drain=True) == [80] and "no line end" in caplog.text
    reader.append("in.csv", "1\na,82")
    assert reader.read(drain=True) == [80, 81]
    os.utime(reader.place / "in.csv", (T0, T0))
    assert reader.read(drain=True) == [80, 81, 82]
    reader.append("in.csv", "3,4\na,83\n")
    assert (reader.read(drain=True), len(reader.rejected)) == ([80, 81, 82, 83], 1)


def test_a_drain_leaves_half_a_line_of_json(reader):
    text = lines(range(3))
    for part in (text[:40], text[40:]):
        reader.append("in.jsonl", part)
        reader.read(drain=True)
    assert (reader.values, reader.rejected) == ([0, 1, 2], [])


@pytest.mark.parametrize("read_first", [True, False])
@pytest.mark.parametrize(
    ("name", "pack", "count"),
    [
        ("in.jsonl.bak", bytes, 3),
        ("in (1).jsonl", bytes, 3),
        ("in-other.jsonl", bytes, 200),
        ("in.jsonl.gz", gzip.compress, 3),
        ("in.jsonl.bz2", bz2.compress, 200),
        ("in.jsonl.xz", lzma.compress, 200),
    ],
)
def test_a_copy_does_not_count_again(reader, pause, settled, name, pack, count, read_first):
    reader.append("in.jsonl", range(count))
    if read_first:
        pause()
    for end in (count, count + 5):
        (reader.place / name).write_bytes(pack((reader.place / "in.jsonl").read_bytes()))
        pause()
        reader.append("in.jsonl", range(end, end + 5))
        pause()
    (reader.place / "in.jsonl").unlink()
    assert reader.read() == reader.read(drain=True) == list(range(count + 10))


def test_what_is_added_to_a_copy_is_read(reader, pause, settled):
    reader.append("in.jsonl", range(50))
    pause()
    reader.copy("in.jsonl", "in.jsonl.bak")
    pause()
    reader.append("in.jsonl", [50])
    pause()
    reader.append("in.jsonl.bak", [51])
    assert reader.read() == list(range(52))


@pytest.mark.parametrize("way", ["in place", "replaced", "with a backup"])
@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace('"v": 3}', '"v": 333}'),
        lambda text: text.replace('"v": 99}', '"v": 9}').replace("\n", "\r\n"),
        lambda text: text.replace(lines([5]), "").replace(lines([95]), lines([7, 95])),
        lambda text: text.removeprefix(lines(range(50))),
    ],
)
def test_a_file_that_is_saved_again_with_a_correction_goes_on(reader, pause, settled, way, edit):
    reader.append("in.jsonl", range(100))
    pause()
    if way == "with a backup":
        reader.move("in.jsonl", "in.jsonl.bak")
    (reader.place / ("in.jsonl" if way == "in place" else "draft")).write_text(edit(lines(range(105))))
    if way != "in place":
        reader.move("draft", "in.jsonl")
    pause()
    reader.append("in.jsonl", [105])
    assert reader.read() == reader.read(drain=True) == list(range(106))


@pytest.mark.parametrize("header", ["", "Export\nts,v\n"])
@pytest.mark.parametrize("most", [500, source.BATCH_BYTES])
def test_an_export_with_the_newest_on_top_gives_each_record_once(reader, pause, settled, header, most, monkeypatch):
    monkeypatch.setattr(source, "BATCH_BYTES", most)
    for count in (100, 101, 160, 160, 400):
        numbers = range(count)[::-1]
        text = header + "".join(f"{T0 + number},{number}\n" for number in numbers) if header else lines(numbers)
        (reader.place / "draft").write_text(text)
        reader.move("draft", "in.csv" if header else "in.jsonl")
        reader.read_once()
        reader.stop()
        pause()
        assert sorted(reader.values) == list(range(count))


def save(reader, numbers, row="{},{}.50\n", header="ts,v\n"):
    (reader.place / "draft").write_bytes((header + "".join(row.format(T0 + n, n) for n in numbers)).encode())
    reader.move("draft", "in.csv")


@pytest.mark.parametrize("timed", [False, True])
def test_an_export_that_drops_its_oldest_records_gives_each_record_once(reader, pause, settled, timed):
    reader.sections |= {"time": "ts"} if timed else {}
    for oldest, end in [(0, 100), (30, 130), (33, 133), (34, 150), (80, 150), (140, 300), *[(299, 320)] * timed]:
        save(reader, range(oldest, end)[::-1])
        pause()
        assert sorted(reader.values) == list(range(end))


def test_other_line_ends_and_quotes_make_no_new_file(reader, pause, settled):
    save(reader, range(100))
    pause()
    save(reader, range(110), '"{}","{}.50"\r\n')
    assert reader.read() == list(range(110))


def test_a_row_that_is_inserted_near_the_top_repeats_no_record(reader, settled):
    save(reader, range(100))
    reader.read()
    save(reader, [0, 1, 500, *range(2, 105)])
    assert reader.read() == list(range(105))


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize(
    ("version", "cause"),
    [
        ((range(110), "{},{}.5\n"), "spelt differently"),
        ((range(110), "{1},5;{0}\r\n", "v;ts\r\n"), "spelt differently"),
        (([*range(70), *range(100, 110)],), "not the last"),
    ],
)
def test_a_version_whose_new_records_cannot_be_told_stops_the_run(reader, settled, timed, version, cause):
    reader.sections |= {"time": "ts"} if timed else {}
    save(reader, range(100))
    reader.read()
    save(reader, *version)
    for _ in range(2):
        with pytest.raises(StreamkitError, match=cause):
            reader.read()
        reader.stop()
    save(reader, range(100, 110))
    assert reader.read() == list(range(110))


def test_a_file_that_is_seen_half_saved_is_waited_for(reader):
    reader.append("in.jsonl", range(200))
    reader.read()
    text = lines(range(201)).replace('"v": 70}', '"v": 7}')
    reader.truncate("in.jsonl")
    for part in ("", text[:3000], text[3000:]):
        reader.append("in.jsonl", part)
        reader.read()
    assert reader.values == list(range(201))


def test_a_new_file_with_the_same_preamble_is_no_new_version(reader, pause, settled):
    head = "".join(f"setting {i}: on\n" for i in range(20)) + "k,v\n"
    for start in (0, 2):
        reader.append("in.csv", f"{head}a,{start}\na,{start + 1}\n")
        pause()
        reader.move("in.csv", f"in.csv.{start}")
    assert reader.read() == [0, 1, 2, 3]


class Words(Format):
    """A number on each line. Unless it is read by lines, the first is added to the others."""

    name, suffixes = "words", (".words",)

    def read(self, file, request):
        numbers = list(map(int, file))
        base, first = (0, 0) if self.by_lines else (numbers[0], 1)
        for at in range(first, len(numbers), 2):
            part = numbers[at : at + 2]
            yield Table({"v": [base + number for number in part]}, range(at + 1, at + 1 + len(part)))


@pytest.mark.parametrize("by_lines", [True, False])
def test_a_plugins_format_is_followed(reader, pause, monkeypatch, by_lines):
    monkeypatch.setattr(Words, "by_lines", by_lines)
    monkeypatch.setattr(FormatChoice, "by_name", lambda *_: Words())
    monkeypatch.setattr(FormatChoice, "find", lambda *_: Words())
    for part in ("0\n1\n2\n3", "0\n4\n", "5\n6\n7\n"):
        reader.append("in.words", part)
        pause()
    assert reader.read(drain=True) == [0, 1, 2, 30, 4, 5, 6, 7][not by_lines :]
