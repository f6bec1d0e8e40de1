"""Browser tests on constructed events and snapshots."""

import re
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from playwright.sync_api import expect

from shoal.features.layout import Field, Layout
from shoal.settings.connection import ConnectionSettings
from shoal.web.server import serve_page
from tests.support.pipeline_runs import Publisher
from tests.support.published_output import (
    GEO_LAYOUT,
    PublishedModel,
    build_cluster,
    convert_to_position,
)

MARKUP = '<a href="/x">link</a>'
EMBEDDING_LAYOUT = Layout.from_fields([Field("embedding", "vector", 24)], "cosine")
TWO_CLUSTERS = [build_cluster(0, 900), build_cluster(1, 500)]


@pytest.fixture
def publish(kafka, deployment_name):
    publisher = Publisher(kafka, deployment_name)
    return lambda *models: publisher.publish_outputs([model.pop_output() for model in models])


@pytest.fixture
def url(kafka, deployment_name, publish, page):
    with serve_page(ConnectionSettings(brokers=kafka, name=deployment_name), port=0) as url:
        yield url
        page.close()


def build_model(name="default", clusters=TWO_CLUSTERS, snapshot_count=3, **arguments):
    model = PublishedModel(name, **arguments)
    for _ in range(snapshot_count):
        model.add_snapshot(clusters)
    return model


def build_topic(cluster_id, size, recent_rate, growth, keywords):
    values = {"recent_rate": recent_rate, "growth": growth, "keywords": keywords}
    values["notes"] = [{"text": f"A ticket about topic {cluster_id}"}]
    return build_cluster(cluster_id, size, np.eye(24)[cluster_id], 0.02, EMBEDDING_LAYOUT, **values)


def build_topic_model():
    """Twelve steady topics. Then the smaller topic 12 surges, and the tiny topic 13 is born."""
    model = PublishedModel(layout=EMBEDDING_LAYOUT)
    steady = [build_topic(n, 180 - 8 * n, 0.06, 1.0, [f"term{n}", "card"]) for n in range(12)]
    for _ in range(10):
        model.add_snapshot([*steady, build_topic(12, 20, 0.01, 1.0, [])])
    surging = build_topic(12, 75, 0.2, 10.0, ["outage", MARKUP, "انقطاع"])
    novel = build_topic(13, 8, 0.02, 40.0, ["退款"])
    model.add_event("surged", surging, recent_rate=0.2, baseline_rate=0.02)
    model.add_event("future-type")
    model.add_event("born", novel | {"novel": True})
    for _ in range(2):
        model.add_snapshot([*steady, surging, novel])
    return model


def expect_listed_ids(page, ids):
    expect(page.locator("#clusters .badge:visible")).to_have_text(list(map(str, ids)))


def test_page_shows_growth_trends_keywords_marks_and_bands(page, url, publish):
    publish(build_topic_model())
    page.goto(url)
    expect_listed_ids(page, range(14))
    page.select_option("#sort", "growth")
    expect_listed_ids(page, [12, 13, *range(12)])
    assert "sort=growth" in page.url
    row = page.locator("#clusters .row").first
    expect(row.locator(".gain")).to_have_text("+18.0 pp")
    expect(row.locator("bdi")).to_have_text(f"outage, {MARKUP}, انقطاع")
    expect(page.locator("#clusters .mark")).to_have_text(["surging", "novel"])
    trend = [
        point.split(",")[1] for point in row.locator("polyline").get_attribute("points").split()
    ]
    assert [float(trend[0]), float(trend[-1])] == pytest.approx([0.95, 0])  # y points down
    expect(page.locator("#timeline .annotation-text")).to_have_text(["12 surging", "13 novel"])
    expect(page.locator("#events .type")).to_have_text(["born", "surged"])
    page.fill("#search", "退款")
    expect_listed_ids(page, [13])
    page.fill("#search", "outage")
    expect_listed_ids(page, [12])
    row.click()
    expect(page.locator("#details .keyword")).to_have_text(["outage", MARKUP, "انقطاع"])
    expect(page.locator("#details .statistics")).to_contain_text("10.0×")  # noqa: RUF001
    assert page.locator("a").count() == 0
    page.goto(f"{url}#seq=2000")
    expect(page.locator("body")).to_have_attribute("data-shown", "2000")
    expect(page.locator(".mark")).to_have_count(0)


def test_page_follows_the_address_and_reports_what_it_cannot_show(page, url, publish):
    publish(model := build_model("m"))
    page.goto(url)
    page.click("#clusters [data-cluster='1']")
    publish(build_model("a", [build_cluster(1, 7)]))
    expect(page.locator("#model option")).to_have_text(["a", "m"])
    expect(page.locator("#details b").first).to_have_text("500")
    assert page.url == f"{url}#model=m&cluster=1"
    page.go_back()
    expect_listed_ids(page, [0, 1])

    page.goto(f"{url}#model={MARKUP}&cluster=1")
    expect(page.locator("#notice")).to_contain_text(f'There is no model "{MARKUP}"')
    expect(page.locator("main")).to_be_hidden()
    page.select_option("#model", "a")
    expect_listed_ids(page, [1])
    expect(page.locator("#timeline .shapelayer path")).to_have_count(2)  # one band and the cursor
    for name, value in [("cluster", "abc"), ("cluster", "9" * 23), ("seq", "-1")]:
        page.goto(f"{url}#model=m&{name}={value}")
        expect(page.locator("#notice")).to_contain_text(f'invalid {name}, "{value}"')
        expect_listed_ids(page, [0, 1])

    page.goto(f"{url}#model=m&seq=200")
    expect(page.locator("body")).to_have_attribute("data-shown", "200")
    expect(page.locator("#notice")).to_be_hidden()
    model.evict_snapshot(0)
    publish(model)
    expect(page.locator("#notice")).to_contain_text("snapshot at record 200 has expired")


def test_page_selects_a_cluster_by_keyboard_across_a_redraw_and_by_its_points(page, url, publish):
    publish(model := build_model())
    page.goto(url)
    expect_listed_ids(page, [0, 1])
    page.focus("#search")
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    page.keyboard.down("Space")
    model.add_snapshot([build_cluster(0, 400), build_cluster(1, 950)])
    publish(model)
    expect_listed_ids(page, [1, 0])
    page.keyboard.up("Space")
    expect(page.locator("#details h3")).to_contain_text("Cluster 1")
    expect(page.locator("#back")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#clusters [data-cluster='1']")).to_be_focused()

    points = page.request.get(f"{url}api/view").json()["map"]["points"]
    x, y = min(zip(*points["values"], strict=True))  # cluster 0's leftmost point
    position = page.locator("#map").evaluate(
        """({ _fullLayout: { xaxis, yaxis } }, [x, y]) =>
        ({ x: xaxis._offset + xaxis.l2p(x), y: yaxis._offset + yaxis.l2p(y) })""",
        [x, y],
    )
    page.hover("#map", position=position)
    expect(page.locator("#map .hovertext")).to_contain_text("Cluster 0")
    page.click("#map", position=position)
    expect(page.locator("#details h3")).to_contain_text("Cluster 0")


def test_page_distinguishes_adjacent_geographic_clusters_and_shows_units(page, url, publish):
    positions = [convert_to_position(latitude, -73.9855) for latitude in (40.7575, 40.7625)]
    clusters = [build_cluster(n, 50, mean, 50, GEO_LAYOUT) for n, mean in enumerate(positions)]
    publish(build_model(clusters=clusters, layout=GEO_LAYOUT))
    page.goto(url)
    expected = [f"lat={latitude}° lon=-73.9855°" for latitude in (40.7575, 40.7625)]
    expect(page.locator("#clusters bdi")).to_have_text(expected)
    expect(page.locator("#data-age.delayed")).to_contain_text("years ago")
    expect(page.locator("#map .ytick").first).to_contain_text("°")
    page.click("#clusters .row")
    expect(page.locator("#details .statistics")).to_contain_text("86.6 m")
    expect(page.locator("#details td").nth(1)).to_have_text("40.7575°")


def test_page_with_future_record_times_reports_stale_data_once_snapshots_stop(
    page, url, publish, monkeypatch
):
    publish(build_model(start_ms=round(time.time() * 1000) + 3 * 3_600_000))
    page.goto(url)
    expect(page.locator("#data-age.current")).to_contain_text("3 h ahead of the clock")
    monkeypatch.setattr("shoal.web.freshness._MIN_TIMEOUT_MS", 0)
    monkeypatch.setattr("shoal.web.freshness._TIMEOUT_TICKS", 0)
    expect(page.locator("#data-age.stale")).to_contain_text("Stale data")


def test_page_reports_a_stopped_broker_and_keeps_the_last_clusters(page, start_cluster):
    cluster = start_cluster()
    Publisher(cluster.address, "shoal").publish_outputs([build_model().pop_output()])
    with serve_page(ConnectionSettings(brokers=cluster.address), port=0) as url:
        page.goto(url)
        expect_listed_ids(page, [0, 1])
        expect(page.locator("#notice")).to_be_hidden()
        cluster.kill_node()
        expect(page.locator("#notice")).to_contain_text(f"cannot reach Kafka at {cluster.address}")
        expect_listed_ids(page, [0, 1])
        page.close()


def test_ui_command_before_the_first_worker_waits_for_its_topics(page, kafka, deployment_name):
    arguments = ["ui", "--brokers", kafka, "--name", deployment_name, "--port", "0"]
    command = [sys.executable, "-m", "shoal", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"http://\S+", process.stdout.readline())[0]
            page.goto(url)
            expect(page.locator("#notice")).to_contain_text("Waiting for the deployment")
            Publisher(kafka, deployment_name).publish_outputs([build_model().pop_output()])
            expect_listed_ids(page, [0, 1])
            expect(page.locator("#notice")).to_be_hidden()
            page.close()
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0
