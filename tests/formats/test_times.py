from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamkit.api import SECOND
from streamkit.formats.times import TimeReader, TimeSpelling
from tests.formats.reading import follow, read, read_all

MOMENT = int(datetime(2024, 3, 14, 15, 4, 5, tzinfo=UTC).timestamp()) * SECOND
BERLIN = {"field": "t", "timezone": "Europe/Berlin"}


def column(cells):
    return "t,v\n" + "".join(f'"{cell}",1\n' for cell in cells)


def times(found):
    return [record.time for record in found.records]


def test_forms_that_need_no_format_alone_and_mixed(tmp_path):
    forms = {
        "2024-03-14T15:04:05Z": 0,
        "2024-03-14 15:04:05": 0,
        "2024-03-14T17:34:05.123456789+02:30": 123_456_789,
        "2024-03-14 10:04:05-05": 0,
        "2024-03-14 15:04:05,5 UTC": SECOND // 2,
        "2024-03-14": -(15 * 3600 + 245) * SECOND,
        "2024/3/14 15:04": -5 * SECOND,
        "20240314T150405Z": 0,
        "Thu, 14 Mar 2024 15:04:05 GMT": 0,
        "March 14, 2024 3:04:05 PM": 0,
        "1710428645": 0,
        "1710428645.25": SECOND // 4,
        "1710428645001": 10**6,
        "1710428645000001": 1000,
        "1710428645000000001": 1,
    }
    assert times(read(tmp_path, column(forms), time="t")) == [MOMENT + more for more in forms.values()]
    for form, more in forms.items():
        assert times(read(tmp_path, column([form]), time="t")) == [MOMENT + more], form


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("03/04/2024", "set the time's format"),
        ("14.03.2024 10:00", "set the time's format"),
        ("20240314", "date in digits or an epoch number"),
        ("202403141000", "date in digits or an epoch number"),
        ("10:00:00", "has no date"),
        ("2023-02-29", "not a time"),
        ("2024-03-14 10:00:00 EST", "set timezone"),
        ("9999-12-31", "between the years"),
        ("0001-01-01T00:00:00Z", "between the years"),
        ("", "is missing"),
    ],
)
def test_what_is_never_guessed(tmp_path, cell, cause):
    found = read(tmp_path, column([cell, "1710428645"]), time="t")
    assert times(found) == [MOMENT] and cause in found.faults[2]


@pytest.mark.parametrize(
    "form", ["%d/%m/%Y %H.%M.%S", "%m/%d/%y %I:%M:%S %p", "%A %d %B %Y %H%M%S.%f", "%Y%j %H:%M%z", "%Y%m%d"]
)
def test_a_format_means_what_it_means_to_python(tmp_path, rng, form):
    cells = [datetime.fromtimestamp(time, UTC).strftime(form) for time in rng.uniform(0, 2 * 10**9, 500)]
    since = [datetime.strptime(cell, form).replace(tzinfo=None) - datetime(1970, 1, 1) for cell in cells]
    found = read(tmp_path, column(cells), time={"field": "t", "format": form})
    assert times(found) == [length // timedelta(microseconds=1) * 1000 for length in since]


def test_a_nan_among_epoch_numbers_changes_no_other(tmp_path):
    cells = [float("nan"), 1710428645.0, 1710428645000.0, 20240314.0]
    pq.write_table(pa.table({"t": cells, "v": [1] * 4}), tmp_path / "in.parquet")
    found = read_all(tmp_path, "in.parquet", time="t")
    assert (times(found), list(found.faults)) == ([MOMENT] * 2, [1, 4])


@pytest.mark.parametrize("good", ['"2024-03-14T15:04:05Z"', "1710428645"])
@pytest.mark.parametrize(
    ("bad", "cause"), [('"t": null', "is missing"), ('"other": 1', "is missing"), ('"t": {"s": 5}', "holds a list")]
)
def test_a_json_record_without_a_time_is_not_given_one(tmp_path, good, bad, cause):
    found = read(tmp_path, f'{{"t": {good}, "v": 1}}\n{{{bad}, "v": "2"}}\n', "in.jsonl", time="t")
    assert times(found) == [MOMENT] and cause in found.faults[2]


def test_each_way_to_have_no_time_is_rejected_beside_the_others(tmp_path):
    found = read(tmp_path, column(["", "NA", " ", "2024-03-14T15:04:05Z"]), time="t")
    assert (times(found), list(found.faults)) == ([MOMENT], [2, 3, 4])
    pq.write_table(pa.table({"t": [None, float("nan"), 1710428645.0], "v": [1] * 3}), tmp_path / "in.parquet")
    found = read_all(tmp_path, "in.parquet", time="t")
    assert (times(found), list(found.faults)) == ([MOMENT], [1, 2])


def test_a_duration_keeps_its_unit(tmp_path):
    pq.write_table(pa.table({"t": pa.array([1500], pa.duration("ms")), "v": [1]}), tmp_path / "in.parquet")
    assert times(read_all(tmp_path, "in.parquet", time="t")) == [1500 * 10**6]


def test_a_spreadsheets_numbers_of_days_are_not_taken_for_seconds(tmp_path):
    text = column(["45365", "45365.627835648", "45365,75"])
    found = read(tmp_path, text, time="t")
    assert not found.records and all("unit to excel or s" in found.faults[line] for line in (2, 3, 4))
    wanted = [MOMENT + seconds * SECOND for seconds in (-57_845, -3600, 6955)]
    assert times(read(tmp_path, text, time=BERLIN | {"unit": "excel"})) == wanted
    assert times(read(tmp_path, text, time={"field": "t", "unit": "s"}))[0] == 45365 * SECOND
    assert len(read(tmp_path, column(range(0, 60_000, 100)), time="t", block=100).records) == 600


def test_a_unit_overrules_the_size(tmp_path):
    assert times(read(tmp_path, column([20240314]), time={"field": "t", "unit": "ms"})) == [20240314 * 10**6]


def test_a_date_and_a_time_in_two_columns(tmp_path):
    text = "d,t,v\n2024-03-14,15:04:05,1\n2024-03-14 00:00:00,3:04:05 PM,1\n2024-03-14,,1\n"
    found = read(tmp_path, text, time={"field": ["d", "t"]})
    assert times(found) == [MOMENT] * 2 and "is missing" in found.faults[4]


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/St_Johns", "Australia/Lord_Howe"])
@pytest.mark.parametrize("direction", [1, -1])
def test_a_year_of_local_times_comes_back_across_both_clock_changes(tmp_path, zone, direction):
    seconds = range(1_704_067_200, 1_735_689_600, 600)[::direction]
    cells = [f"{datetime.fromtimestamp(second, ZoneInfo(zone)):%F %T}" for second in seconds]
    found = read(tmp_path, column(cells), time={"field": "t", "timezone": zone}, block=2**18)
    assert times(found) == [second * SECOND for second in seconds]


@pytest.mark.parametrize("step", [600, 1800, 3600])
def test_each_key_passes_through_the_repeated_hour_by_itself_across_restarts(tmp_path, rng, step):
    seconds = range(1_729_972_800, 1_730_001_600, step)
    rows = [(key, second) for key in "ab" for second in seconds]
    cells = [f"{key},{datetime.fromtimestamp(second, ZoneInfo('Europe/Berlin')):%F %T},1\n" for key, second in rows]
    content, wanted = "".join(["k,t,v\n", *cells]).encode(), [second * SECOND for _, second in rows]
    assert times(read(tmp_path, content, key="k", time=BERLIN)) == wanted
    assert times(follow(tmp_path, content, rng.integers(len(content), size=20), key="k", time=BERLIN)) == wanted


@pytest.mark.parametrize(
    ("zone", "change"),
    [("Europe/Berlin", 1_729_990_800), ("America/New_York", 1_730_613_600), ("America/Havana", 1_730_610_000)],
)
def test_hourly_records_keep_their_pace_and_doubled_ones_stay_doubled(tmp_path, zone, change):
    hours, time = range(change - 6 * 3600, change + 6 * 3600, 3600), {"field": "t", "timezone": zone}

    def local(seconds):
        return column(f"{datetime.fromtimestamp(second, ZoneInfo(zone)):%F %T}" for second in seconds).encode()

    doubled = sorted([second for second in hours if second != change] * 2)
    for seconds in (hours, hours[::-1], doubled):
        for block in (30, 2**20):
            assert times(read(tmp_path, local(seconds), time=time, block=block)) == [s * SECOND for s in seconds]
    assert times(follow(tmp_path, local(hours), range(0, 290, 10), time=time)) == [s * SECOND for s in hours]


def test_a_local_time_that_is_written_twice_in_a_row_is_one_time(tmp_path):
    cells = ["2024-10-27 01:00:00", "2024-10-27 02:00:00", "2024-10-27 02:00:00"]
    first, second, third = times(read(tmp_path, column(cells), time=BERLIN))
    assert second == third == first + 3600 * SECOND


def test_a_local_time_that_never_occurs_is_invalid_and_a_stated_offset_wins(tmp_path):
    found = read(tmp_path, column(["2024-03-31 02:30:00", "2024-03-14T15:04:05Z"]), time=BERLIN)
    assert times(found) == [MOMENT] and "a clock change skips" in found.faults[2]


@pytest.mark.parametrize(
    ("cells", "form"),
    [([2024010122, 2024010123], "%Y%m%d%H"), ([202401, 202402], "%Y%m"), ([240314, 240315], "%y%m%d"), ([2023], "%Y")],
)
def test_digits_that_may_be_dates_need_a_format(tmp_path, cells, form):
    content = column(cells).encode()
    for found in (read(tmp_path, content, time="t"), follow(tmp_path, content, [20], time="t")):
        assert not found.records
        assert [f"such as {form}," in cause for cause in found.faults.values()] == [True] * len(cells)
    wanted = [int(datetime.strptime(str(cell), form).replace(tzinfo=UTC).timestamp()) * SECOND for cell in cells]
    assert times(read(tmp_path, content, time={"field": "t", "format": form})) == wanted


def test_epochs_that_look_like_dates_by_chance_are_epochs(tmp_path):
    seconds = range(2_024_009_990, 2_024_010_130)
    content = column(seconds).encode()
    for found in (read(tmp_path, content, time="t"), follow(tmp_path, content, [1700], time="t")):
        assert times(found) == [second * SECOND for second in seconds]


@pytest.mark.parametrize("form", [None, "%Y-%m-%d %H:%M %Z"])
def test_the_name_of_a_zone_gives_the_offset(tmp_path, form):
    cells = ["2024-10-27 02:00 CET", "2024-10-27 02:00 CEST", "2024-10-27 01:00 UTC", "2024-10-27 09:00 Asia/Tokyo"]
    found = read(tmp_path, column([*cells, "2024-10-27 02:00 CST"]), time=BERLIN | {"format": form})
    assert times(found) == [(1_729_987_200 + 3600 * hour) * SECOND for hour in (1, 0, 1, 0)]
    assert "abbreviation" in found.faults[6]


@pytest.mark.parametrize("late", [0, 1])
def test_series_that_share_a_file_without_a_key_pass_through_the_repeated_hour(tmp_path, late):
    hours = range(1_729_972_800, 1_730_001_600, 3600)
    rows = [(sensor, hour + late * number) for hour in hours for number, sensor in enumerate("ab")]
    cells = [
        f"{sensor},{datetime.fromtimestamp(second, ZoneInfo('Europe/Berlin')):%F %T},1\n" for sensor, second in rows
    ]
    reader = TimeReader(TimeSpelling(["t"], timezone="Europe/Berlin"), live=True)
    sensors, texts, _ = (pa.array(part) for part in zip(*(cell.split(",") for cell in cells), strict=True))
    found = [reader.read([texts[at : at + 3]], None, [sensors[at : at + 3]] * late)[0] for at in range(0, 16, 3)]
    assert [time for part in found for time in part] == [second * SECOND for _, second in rows]


def test_a_zone_goes_on_from_the_state_of_the_first_release():
    before = [(1_729_980_000 + 3600 * hour) * SECOND for hour in range(3)]
    reader = TimeReader(TimeSpelling(["t"], timezone="Europe/Berlin"), live=True, state={"": before})
    assert reader.read([pa.array(["2024-10-27 02:00"])], None)[0].tolist() == [before[-1] + 3600 * SECOND]


@pytest.mark.parametrize(("decimal", "seconds"), [(",", [1.5, 1500, 12.5]), (".", [1500, 1.5])])
def test_decimal_applies_to_epoch_numbers(decimal, seconds):
    cells = pa.array(["1,500", "1.500", "12,5"][: len(seconds)])
    found, causes = TimeReader(TimeSpelling(["t"], unit="s"), live=False, decimal=decimal).read([cells], None)
    assert (found.tolist(), causes) == ([second * SECOND for second in seconds], {})


def test_int96_is_an_instant(tmp_path):
    table = pa.table({"t": pa.array([MOMENT], pa.timestamp("ns")), "v": [1]})
    pq.write_table(table, tmp_path / "in.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert times(read_all(tmp_path, "in.parquet", time=BERLIN)) == [MOMENT]


def test_a_time_in_many_columns(tmp_path):
    text = "Year,Month,Day,Hour,Minute,s,v\n2024,3,14,15,4,5,1\n"
    parts = ["Year", "Month", "Day", "Hour", "Minute"]
    assert times(read(tmp_path, text, time={"field": parts})) == [MOMENT - 5 * SECOND]
    assert times(read(tmp_path, text, time={"field": [*parts, "s"], "format": "%Y %m %d %H %M %S"})) == [MOMENT]
