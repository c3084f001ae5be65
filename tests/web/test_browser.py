"""The report, `serve` and a service's page in Chromium, with real key presses and pointer moves."""

import csv
import re
import signal
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest
from playwright.sync_api import expect
from sklearn.metrics.pairwise import haversine_distances, pairwise_distances

import streamkit
from streamkit.registry import installed
from streamkit.results.reader import ResultReader, Selection
from streamkit.web.page.report import Report
from tests.web.browsing import browser, drag, page, pixel, ranges, settled, traces  # noqa: F401
from tests.web.serving import ANY_PORT, MARKUP, append, client_for, follow, summary

# ruff: noqa: F811
pytestmark = pytest.mark.xdist_group("browser")

START = 1_767_225_600
SPIKE = 9000
PHONE = {"viewport": {"width": 320, "height": 600}, "has_touch": True, "is_mobile": True}


def moment(seconds):
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S}"


def open_report(page, folder, lines=None, results="out.jsonl"):
    with ResultReader([folder.path / (results if lines is None else folder.jsonl(results, lines))]) as reader:
        folder.write("report.html", "".join(Report(reader, installed(), Selection()).html()))
    page.goto((folder.path / "report.html").as_uri())
    settled(page)


def run(folder, columns, sink="out.jsonl", **sections):
    streamkit.run({"time": "t", "sink": {"file": str(folder.path / sink)}, **sections}, data=pa.table(columns))


@pytest.fixture
def readings(folder, rng):
    """Two weeks of minutes, with one spike and a silence of three days, in an archive and in buckets."""
    times = START + 60 * (np.arange(16_000) + 4320 * (np.arange(16_000) >= 4000))
    values = (60 + rng.normal(size=len(times))).round(2)
    values[SPIKE] = 110.17
    summaries = {
        "all": {"type": "archive", "value": "x", "tolerance": 0.25},
        "shape": {"type": "max-error", "value": "x", "buckets": 1},
    }
    run(folder, {"t": times, "x": values}, "out.parquet", window="1h", summaries=summaries)
    return times, values


@pytest.mark.parametrize("command", ["report", "serve"])
def test_a_series_is_explored_from_its_whole_period_down_to_its_records(page, folder, readings, command):
    times, values = readings
    if command == "report":
        open_report(page, folder, results="out.parquet")
    else:
        process = folder.start("serve", "out.parquet", "--listen", ANY_PORT)
        page.goto(client_for(lambda: folder.log(process)).url)
    archive, buckets = (page.locator("section").nth(place) for place in range(2))
    expect(archive.locator(".extremes")).to_contain_text(f"Highest 110.17 at {moment(times[SPIKE])}")
    expect(buckets.locator(".extremes")).to_contain_text("16,000 records")
    settled(page)
    assert ranges(archive)[0] == ranges(buckets)[0] == [moment(times[0]), moment(times[-1] + 1)]
    for card in (archive, buckets):
        across = traces(card)[1]["x"]
        assert across.count(None) == 2  # The line ends at the silence, and at its own end.
        assert not [x for x in across if x and moment(times[3999] + 3600) < x < moment(times[4000] - 3600)]
        page.mouse.move(*pixel(card, moment(times[SPIKE]), 110))
        expect(card.locator(".tip strong")).to_contain_text("Highest 110.17")

    whole = page.url
    drag(page, *(pixel(archive, moment(times[at]), 80) for at in (4400, 12_000)))
    expect(archive.locator(".extremes")).not_to_contain_text("16,000")
    settled(page)
    start, end = (datetime.fromisoformat(f"{edge}Z").timestamp() for edge in ranges(archive)[0])
    inside = values[(times >= start) & (times < end)]
    expect(archive.locator(".extremes")).to_contain_text(f"{len(inside):,} records")
    for card in (archive, buckets):
        least = re.search(r"Lowest ([\d.]+)(?: to ([\d.]+))?", card.locator(".extremes").inner_text())
        assert float(least[1]) <= inside.min() <= float(least[2] or least[1])

    archive.locator(".chart").focus()
    page.keyboard.press("ArrowUp")
    expect(archive.locator(".tip")).to_contain_text(moment(times[SPIKE]))
    for _ in range(4):
        page.keyboard.press("+")
    expect(archive.locator("figcaption").first).to_contain_text("Every record, within 0.25")
    settled(page)
    band, line = traces(archive)[:2]
    true = dict(zip(map(moment, times), values, strict=True))
    assert 400 < len(line["x"]) < 600 and max(filter(None, band["y"])) >= 110.17
    assert all(abs(true[x] - y) <= 0.25 for x, y in zip(line["x"][:-1], line["y"], strict=False))

    zoomed = ranges(archive)
    buckets.get_by_text("Windows and their certificates").press("Enter")
    expect(buckets.locator(".picker")).to_be_visible()
    buckets.get_by_label("Earlier window").press("Enter")
    expect(page).to_have_url(re.compile(r"window1=\w"))
    label = buckets.locator(".picker span").inner_text()
    page.reload()
    expect(buckets.locator(".picker span")).to_have_text(label)
    expect(buckets.locator(".words")).to_contain_text("No value is further than")
    settled(page)
    assert ranges(archive) == zoomed
    while page.url != whole:
        page.go_back()
    expect(archive.locator(".extremes")).to_contain_text("16,000 records")


def test_every_type_is_drawn_and_users_text_stays_text(page, folder, rng):
    points = rng.normal(size=(120, 3)) + rng.integers(3, size=(120, 1)) * 10
    columns = {"k": [MARKUP] * 120, "t": START + 60 * np.arange(120), MARKUP: points[:, 0], "p": points.tolist()}
    value, point = {"value": MARKUP}, {"point": "p", "id": "k"}
    analyses = {"dbscan": {"radius": 3, "min_points": 3}, "single_linkage": {"clusters": 3}, "mst": {}}
    summaries = {
        MARKUP: {"type": "max-error", "buckets": 4, **value},
        "means": {"type": "v-optimal", "buckets": 4, **value},
        "lines": {"type": "segments", "tolerance": 5, "shape": "linear", **value},
        "cover": {"type": "k-center", "k": 3, **point},
        "near": {"type": "neighbors", "nearest": 1, "analyses": analyses, "carry": ["note"], **point},
    }
    run(folder, columns | {"note": [f"={MARKUP}"] * 120}, key="k", summaries=summaries)
    open_report(page, folder)
    for closed in page.locator("summary:visible", has_text="Windows and").all():
        closed.press("Enter")
    expect(page.locator(".js-plotly-plot")).to_have_count(11)
    for plot in page.locator(".js-plotly-plot").all():
        expect(plot.locator(".js-line, .point").first).to_be_attached()
    expect(page.locator("h2 > .one-line").first).to_have_text(MARKUP)
    clusters = page.locator("figure", has_text="dbscan: clusters")
    expect(clusters.locator("figcaption")).to_contain_text("Projected from 3 dimensions")
    clusters.locator(".scatterlayer .point").first.hover(force=True)
    expect(clusters.locator(".hovertext")).to_contain_text(f"around {MARKUP}")
    expect(clusters.locator(".hovertext")).to_contain_text("note: =</script>")
    clusters.get_by_text("Numbers").click()
    expect(clusters.locator("td").nth(4)).to_have_text(f"={MARKUP}")
    with page.expect_download() as download:
        clusters.get_by_text("Download CSV").click()
    assert next(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))["note"] == f"'={MARKUP}"
    assert page.locator("img, a[href], pre:visible").count() == 0


def test_drift_novelty_and_moving_clusters_have_their_views(page, folder, rng):
    points = rng.normal(size=(400, 2)) + 9 * (np.arange(400) >= 300)[:, None]
    reference = folder.jsonl("reference.jsonl", [{"p": point} for point in rng.normal(size=(200, 2)).tolist()])
    analyses = {"dbscan": {"radius": 1, "min_points": 4}}
    summaries = {
        "drift": {"type": "neighbors", "point": "p", "against": str(folder.path / reference)},
        "spots": {"type": "neighbors", "point": "p", "keep": "30m", "every": "30m", "analyses": analyses},
    }
    run(folder, {"t": START + 36 * np.arange(400), "p": points.tolist()}, window="1h", summaries=summaries)
    open_report(page, folder)
    expect(page.locator("section", has_text="above 0.99:")).to_contain_text("above 0.99: 100 of 100.")
    shares = traces(page.locator("figure", has_text="In each window"))[3]["y"]
    assert max(shares[:6]) < 20 and shares[6] == 100
    spots = page.locator("section", has_text="spots")
    spots.get_by_label("Window", exact=True).press("Home")
    expect(spots.locator(".picker")).to_contain_text("as of 2026-01-01 00:30:00 UTC (1 of")


def test_a_hundred_thousand_series_are_searched_and_compared_by_keyboard(page, folder):
    keys = np.char.add("pump-", np.arange(100_000).astype(str))
    columns = {"k": keys, "t": np.full(len(keys), START), "x": np.arange(len(keys)) + 12_345_678.86}
    run(folder, columns, "out.parquet", key="k", summaries={"s": {"type": "max-error", "value": "x", "buckets": 1}})
    process = folder.start("serve", "out.parquet", "--listen", ANY_PORT)
    url = client_for(lambda: folder.log(process)).url
    page.goto(url)
    expect(page.locator("#found")).to_have_text("100,000 series")
    expect(page.locator(".extremes")).to_contain_text("Highest 12,345,678.86 at")
    for _ in range(4):  # the theme, the search field, a button, and the list
        page.keyboard.press("Tab")
    for key in ["PageDown"] * 25 + ["Space", "End", "ArrowUp", "Space"]:
        page.keyboard.press(key)
    expect(page.locator("h2 > .one-line")).to_have_text(["pump-0", "pump-250", "pump-99998"])
    expect(page.locator("#series")).to_be_focused()
    expect(page.locator("#series .active")).to_be_in_viewport()
    assert page.locator("nav *").count() < 5000
    page.get_by_label("Search").focus()
    page.keyboard.type("PUMP-9123")
    expect(page.locator("#found")).to_have_text("11 of 100,000 series")
    page.keyboard.press("Enter")
    expect(page.locator("h2 > .one-line")).to_have_text(["pump-9123"])
    page.goto(f"{url}#key=pump-x")
    expect(page.locator("#notice")).to_have_text('These results have no key "pump-x".')
    expect(page.locator("section")).to_have_count(0)
    page.go_back()
    expect(page.get_by_label("Search")).to_have_value("PUMP-9123")
    expect(page.locator(".extremes")).to_contain_text("Highest 12,354,801.86 at")


def test_tables_sort_page_and_download_and_numbers_keep_their_digits(page, folder):
    page.emulate_media(color_scheme="dark")
    values = [(n * 7) % 40 + 0.1 + 0.2 for n in range(40)]
    run(folder, {"t": START + np.arange(40), "x": values}, summaries={"all": {"type": "archive", "value": "x"}})
    open_report(page, folder)
    page.get_by_text("Numbers").press("Enter")
    for _ in range(2):
        page.get_by_role("button", name="value").press("Enter")
    page.locator("section").get_by_label("Next page").press("Enter")
    expect(page.locator("section td").nth(1)).to_have_text(str(sorted(values)[-16]))
    with page.expect_download() as download:
        page.locator("section").get_by_text("Download CSV").press("Enter")
    rows = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert [float(row["value"]) for row in rows] == sorted(values, reverse=True)
    shown = "[between(1 / 3, 2 / 3), between(-1e7 - 1 / 3, -1e7), number(71.23456789012345, 0.5), exact(-1234.5e-12)]"
    assert page.evaluate(shown) == ["0.333 to 0.667", "-10,000,000.334 to -10,000,000", "71.235", "-1.2345e-9"]
    for is_dark in (True, False):
        card = page.locator("section").evaluate("card => getComputedStyle(card).backgroundColor")
        assert {int(channel) < 128 for channel in re.findall(r"\d+", card)} == {is_dark}
        expect(page.locator(".main-svg").first).to_have_css("background-color", card)
        page.get_by_label("Light or dark").click()


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
def test_an_outline_lies_at_the_radius_from_its_center_in_the_summarys_metric(page, folder, metric):
    center = {"point": [3, -7], "position": 0, "record_id": None, "count": 5, "radius": 2}
    settings = {"point": ["x", "y"], "metric": metric}
    open_report(page, folder, [summary(type="k-center", settings=settings, result={"centers": [center]})])
    (outline,) = (trace for trace in traces(page) if trace["mode"] == "lines")
    corners = np.array([corner for corner in zip(outline["x"], outline["y"], strict=True) if None not in corner])
    along = np.r_[corners, (corners[1:] + corners[:-1]) / 2]
    assert pairwise_distances(along, [center["point"]], metric) == pytest.approx(2, rel=1e-3)
    assert np.ptp(corners, axis=0) == pytest.approx([4, 4])


@pytest.mark.parametrize(("other", "is_world"), [([0, -20], True), ([50, 140], False)])
def test_places_lie_on_a_map_with_their_radii_across_the_date_line(page, folder, other, is_world):
    centers = [
        {"point": point, "position": 0, "record_id": None, "count": 5, "radius": radius}
        for point, radius in (([60, 170], 2e6), (other, 0))
    ]
    settings = {"point": ["lat", "lon"], "metric": "haversine"}
    open_report(page, folder, [summary(type="k-center", settings=settings, result={"centers": centers})])
    coast, edge = page.locator(".js-plotly-plot").evaluate(
        """({data}) => [
            data[1].x.some((x, i) => Math.hypot(x - 156.66, data[1].y[i] - 50.87) < 0.3),
            data[2].x.map((x, i) => [data[2].y[i], x]).filter(([, x]) => x !== null),
        ]"""
    )
    assert coast  # the southern tip of Kamchatka
    assert haversine_distances(np.radians(edge), np.radians([[60, 170]])) * 6_371_008.8 == pytest.approx(2e6, rel=1e-3)
    longitudes = [x for _, x in edge]
    assert {-180, 180} <= set(longitudes) if is_world else 130 < min(longitudes) < 180 < max(longitudes) < 210
    if not is_world:
        wide = ranges(page)
        drag(page, pixel(page, 160, 65), pixel(page, 175, 55))
        expect(page).to_have_url(re.compile("zoom0.0="))
        page.locator(".plot.balls").press("ArrowRight")
        zoomed = ranges(page)
        page.reload()
        settled(page)
        assert np.array(ranges(page), float) == pytest.approx(np.array(zoomed, float), abs=0.2)
        assert np.ptp(np.array(zoomed[1], float)) < np.ptp(wide[1]) / 2


@pytest.mark.parametrize("page", [PHONE], indirect=True)
def test_on_a_phone_long_keys_fit_and_a_swipe_scrolls(page, folder):
    open_report(page, folder, [summary(f"{'k' * 5000}-{end}", window) for end in "ab" for window in range(20)])
    page.get_by_text("Show all").tap()
    page.get_by_text("Windows and their certificates").first.tap()
    expect(page.locator(".js-plotly-plot")).to_have_count(3)
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    assert page.locator("h2").first.bounding_box()["height"] < 60
    for end in page.locator(".names > .one-line > :last-child").all():
        assert end.evaluate("end => end.scrollWidth <= end.clientWidth && end.getBoundingClientRect().right < 320")
    touch = page.context.new_cdp_session(page)
    for plot in page.locator(".js-plotly-plot").all()[:2]:
        plot.evaluate("plot => plot.scrollIntoView({block: 'center'})")
        before, address = page.evaluate("scrollY"), page.url
        for kind, y in [("touchStart", 340), *(("touchMove", y) for y in range(320, 200, -20))]:
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": 180, "y": y}]})
        touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        assert page.evaluate("scrollY") > before + 50 and page.url == address


def test_a_service_shows_its_health_keeps_the_view_and_outlives_a_restart(page, folder):
    def readings(numbers, key="m"):
        return [{"k": key, "t": START + 60 * n, "x": n % 50} for n in numbers]

    summaries = {"all": {"type": "archive", "value": "x"}}
    sections = {"time": "t", "window": "1h", "lateness": "0s", "summaries": summaries}
    process, client = follow(folder, readings(range(150)), http={"listen": ANY_PORT, "token": "sesame"}, **sections)
    page.goto(client.url)
    for token, shown in (("wrong", "#refused"), ("sesame", "#health")):
        expect(page.locator("#token")).to_be_focused()
        page.keyboard.type(token)
        page.keyboard.press("Enter")
        expect(page.locator(shown)).to_be_visible()
    expect(page.locator("#status")).to_have_text("healthy")
    expect(page.locator(".extremes")).to_contain_text("150 records")  # 30 of them are in an open window
    settled(page)
    page.locator(".chart").press("ArrowUp")
    before = ranges(page), page.url

    late, bad = {"k": "m", "t": START + 1, "x": 7}, {"k": "m", "t": START + 60 * 200, "x": MARKUP}
    append(folder, [*readings(range(150, 200)), late, bad, *readings([200], "a")])
    expect(page.locator("#status")).to_have_text("rejecting")
    expect(page.locator("#health dd").nth(3)).to_have_text("203")
    expect(page.locator("#health-late")).to_have_text("1")
    expect(page.locator("#health-rejected")).to_have_text("1 invalid")
    expect(page.locator(".extremes")).to_contain_text("151 records")
    expect(page.get_by_role("option")).to_have_count(2)
    assert (ranges(page), page.url) == before
    expect(page.locator(".chart")).to_be_focused()
    expect(page.locator(".tip")).to_contain_text("49")
    page.get_by_text("Recently rejected records").click()
    expect(page.locator("#health td").last).to_contain_text("</script><img")
    page.get_by_role("button", name="Follow").click()
    expect(page.locator(".extremes")).to_contain_text("201 records")

    process.send_signal(signal.SIGSTOP)
    expect(page.locator("#status")).to_have_text("no answer")
    expect(page.locator("#problems")).to_contain_text("it may be frozen")
    process.kill()
    expect(page.locator("#problems")).to_contain_text("The service cannot be reached.")
    pipeline = (folder.path / "plant.yaml").read_text()
    folder.write("plant.yaml", pipeline.replace("sesame", "barley").replace(ANY_PORT, f"127.0.0.1:{client.port}"))
    folder.start("run", "plant.yaml", "--follow")
    expect(page.locator("#refused")).to_have_text("The token has changed. Enter the new one.")
    page.keyboard.type("barley\n")
    expect(page.locator("#status")).to_have_text("healthy")
    page.reload()
    expect(page.locator(".extremes")).to_contain_text("201 records")


def test_results_without_times_or_a_known_type_show_their_windows(page, folder):
    bucket = {"first": 0, "last": 9, "value": 84.955, "min": 59.74, "max": 110.17}
    lines = [summary() | {"window": None, "result": {"buckets": [bucket]}}]
    lines.append(summary(id="b", summary="theirs", type="uninstalled"))
    process = folder.start("serve", folder.jsonl("out.jsonl", lines), "--listen", ANY_PORT)
    page.goto(client_for(lambda: folder.log(process)).url)
    expect(page.locator("pre:visible")).to_contain_text('{"buckets":')
    expect(page.locator(".js-plotly-plot")).to_have_count(1)
    page.mouse.move(*pixel(page, 4, 110))
    expect(page.locator(".hovertext")).to_contain_text("59.74 to 110.17")
    expect(page.locator("#time button:visible")).to_have_text(["Follow"])
