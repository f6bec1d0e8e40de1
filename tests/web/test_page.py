import http.client
import time
from contextlib import closing
from typing import NamedTuple
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from shoal.errors import ShoalError
from shoal.queries.formatting import format_time
from shoal.queries.history import History
from shoal.settings.connection import ConnectionSettings
from shoal.web.server import serve_page
from tests.support.blobs import generate_blob_records
from tests.support.pipeline_runs import START_MS, PipelineRun, Publisher, generate_evolving_records

MARKUP = '<img src=x onerror="window.hacked=1"><a href="/x">link</a>&amp;'


class PageServer(NamedTuple):
    url: str
    history: History
    settings: ConnectionSettings


def add_markup(records, tenant=MARKUP):
    """Put markup in the record id, a copied field, a field name and the model name."""
    return [
        {"id": MARKUP, "note": MARKUP, "tenant": tenant, "time": record["time"]}
        | {"<b>x</b>": record["x"], "y": record["y"]}
        for record in records
    ]


@pytest.fixture(scope="module")
def server(kafka):
    records = add_markup(generate_evolving_records(4000))
    run = PipelineRun(records, window=400, model_by="tenant", copy_fields="note")
    times = [records[-1]["time"] + 100 * row for row in range(300)]
    run.feed_records(add_markup(generate_blob_records(times, [(5, 5)]), tenant="other"))
    settings = ConnectionSettings(brokers=kafka, name=f"page-{time.time_ns()}")
    Publisher(kafka, settings.name).publish_outputs(run.outputs)
    with serve_page(settings, port=0) as url:
        yield PageServer(url, run.get_history(MARKUP), settings)


def expect_clusters(page, result):
    clusters = sorted(result["clusters"], key=lambda cluster: -cluster["size"])
    expect(page.locator("#clusters .badge")).to_have_text([str(c["id"]) for c in clusters])


def test_page_shows_live_clusters_and_snapshots_with_markup_as_text(page, server):
    history = server.history
    page.goto(server.url)
    expect(page.locator("body")).to_have_attribute("data-shown", str(history.snapshots[-1].seq))
    expect_clusters(page, history.at())
    expect(page.locator("#map .xtitle")).to_have_text("<b>x</b>")
    expect(page.locator("#events .split").first).to_be_visible()
    expect(page.locator("#data-age")).to_contain_text(format_time(history.at()["time"])[:-1])
    dots = "".join(path.get_attribute("d") for path in page.locator("#map .shapelayer path").all())
    assert dots.count("M") > 400
    assert page.locator("#timeline .shapelayer path").count() > len(history.at()["clusters"])

    marker = page.locator("#map .textpoint text").first
    marker.hover(force=True)
    expect(page.locator("#map .hovertext")).to_contain_text(MARKUP)
    marker.click(force=True)
    expect(page.locator("#details h3")).to_contain_text(f"Cluster {marker.text_content()}")
    expect(page.locator("#details p").first).to_have_text(f"{MARKUP} {MARKUP}")
    assert page.locator("img[src=x], a").count() == 0
    assert page.evaluate("window.hacked") is None
    page.click("#back")

    for index in (0, 3):
        page.locator("#slider").fill(str(index))
        snapshot = history.snapshots[index]
        expect(page.locator("body")).to_have_attribute("data-shown", str(snapshot.seq))
        expect_clusters(page, history.at(snapshot.time))
    page.click("#live")
    expect_clusters(page, history.at())

    expect(page.locator("#model option")).to_have_text([MARKUP, "other"])
    page.select_option("#model", "other")
    expect(page.locator("#totals")).to_contain_text("1 cluster ·")


def test_page_opened_before_the_first_snapshot_shows_later_output(page, kafka, deployment_name):
    publisher, run = Publisher(kafka, deployment_name), PipelineRun(window=400)
    with serve_page(ConnectionSettings(brokers=kafka, name=deployment_name), port=0) as url:
        page.goto(url)
        expect(page.locator("#notice")).to_contain_text("No snapshot yet")
        for phase, center in enumerate([(0, 0), (50, 0)]):
            times = [START_MS + 200 * (1200 * phase + row) for row in range(1200)]
            publisher.publish_outputs(run.feed_records(generate_blob_records(times, [center])))
            expect_clusters(page, run.get_history().at())
        expect(page.locator("#events .died")).to_have_count(1)
        page.close()


def send_request(url, path="/", method="GET", host=None):
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=30)) as connection:
        connection.request(method, path, headers={} if host is None else {"Host": host})
        with connection.getresponse() as response:
            response.read()
            return response


@pytest.mark.parametrize("path", ["/", "/api/view"])
def test_server_with_unknown_host_header_responds_403(server, path):
    for host in ["localhost", "localhost:9999", "127.0.0.1:1", "[::1]:80"]:
        assert send_request(server.url, path, host=host).status == 200
    for host in ["other.example", "localhost.other.example", "127.0.0.1.example:80", "", "["]:
        assert send_request(server.url, path, host=host).status == 403


def test_server_accepts_a_name_in_allowed_hosts(server):
    with serve_page(server.settings, port=0, allowed_hosts=["Shoal.Example"]) as url:
        assert send_request(url, host="shoal.example:443").status == 200


def test_server_rejects_write_methods_unknown_paths_and_invalid_parameters(server):
    for method in ("POST", "PUT", "DELETE"):
        assert send_request(server.url, "/api/view", method).status == 501
    assert send_request(server.url, "/../server.py").status == 404
    assert send_request(server.url, "/server.py").status == 404
    assert send_request(server.url, "/api/view?seq=soon").status == 400
    assert send_request(server.url, f"/api/view?cluster={10**22}").status == 400
    assert send_request(server.url, "/api/view?model=gone&seq=-5&cluster=999").status == 200


@pytest.mark.parametrize(
    ("path", "content_type"),
    [("/", "text/html"), ("/api/view", "application/json"), ("/api/view?seq=x", "text/plain")],
)
def test_server_response_has_content_type_and_security_headers(server, path, content_type):
    headers = send_request(server.url, path).headers
    assert headers.get_content_type() == content_type
    assert headers["Content-Security-Policy"].startswith("default-src 'self'")
    assert headers["X-Content-Type-Options"] == "nosniff"


def test_serve_page_on_a_port_in_use_raises_with_the_remedy(server):
    port = urlsplit(server.url).port
    with pytest.raises(ShoalError, match="choose another"), serve_page(server.settings, port=port):
        pass
