import re

import numpy as np
import orjson
import pytest
from structlog.testing import capture_logs

from shoal.decoding.batch import Batch
from shoal.errors import SettingsError
from shoal.kafka.topics import Topics
from shoal.pipeline.output import encode_rejection
from shoal.settings.connection import ConnectionSettings
from shoal.worker.health import serve_health
from shoal.worker.metrics import LIVENESS_TIMEOUT_S, Monitor
from tests.docs.pages import ROOT, extract_code_blocks
from tests.support.blobs import generate_blobs
from tests.support.broker.records import produce_records, read_topic
from tests.support.worker_process import WorkerProcess, fetch_url


class FakeClock:
    now = 1000.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def monitor(clock):
    return Monitor(ConnectionSettings(pause_on_rejections=0.5), clock)


def test_probes_reflect_role_and_heartbeat(monitor, clock):
    with serve_health(monitor, ConnectionSettings(metrics="0")) as port:

        def fetch_statuses():
            return [fetch_url(f"http://127.0.0.1:{port}/{path}")[0] for path in ("live", "ready")]

        assert fetch_statuses() == [200, 503]
        monitor.record_heartbeat()
        assert fetch_statuses() == [200, 200]
        for role, ready_status in (
            ("restoring", 503),
            ("owner", 200),
            ("paused", 503),
            ("standby", 200),
        ):
            monitor.set_role(0, role)
            assert fetch_statuses() == [200, ready_status]
        clock.now += LIVENESS_TIMEOUT_S
        assert fetch_statuses() == [503, 503]
        same_port = ConnectionSettings(metrics=str(port))
        with (
            pytest.raises(SettingsError, match="change `metrics`"),
            serve_health(monitor, same_port),
        ):
            pass


def test_monitor_after_handover_removes_task_metrics(monitor, clock):
    def get_sample(metric):
        return monitor.registry.get_sample_value(f"shoal_{metric}", {"task": "2"})

    monitor.set_role(2, "owner")
    monitor.set_lag(2, 40)
    monitor.record_checkpoint(2, 1000)
    clock.now += 7
    assert (get_sample("lag_records"), get_sample("checkpoint_age_seconds")) == (40, 7)
    monitor.set_role(2, "standby")
    assert (get_sample("lag_records"), get_sample("checkpoint_age_seconds")) == (None, None)


@pytest.mark.parametrize(
    ("outcomes", "expected_message"),
    [
        ({"noise_count": 96}, "96% of recent records are noise. Probably an id"),
        ({"rejection_reasons": ["field x is missing"] * 95}, "mostly because: field x is missing"),
    ],
)
def test_high_noise_or_rejection_rate_logs_rate_limited_warning(
    monitor, clock, outcomes, expected_message
):
    with capture_logs() as logs:
        for _ in range(40):
            monitor.record_commit(0, record_count=100, **outcomes)
            clock.now += 10
    assert len(logs) == 2
    assert expected_message in logs[0]["event"]


def test_initial_noise_and_few_rejections_log_no_warning(monitor):
    with capture_logs() as logs:
        assert monitor.get_pause_reason(0, 5, ["bad"] * 5) is None
        monitor.record_commit(0, record_count=200, noise_count=200)
        monitor.record_commit(
            0, record_count=5000, noise_count=500, rejection_reasons=["bad"] * 500
        )
    assert logs == []
    assert monitor.get_pause_reason(0, 60, ["bad"] * 60) is None
    assert "rejected, mostly because: bad" in monitor.get_pause_reason(0, 2000, ["bad"] * 1900)


def test_docs_list_every_metric_and_alerts_use_only_exported_metrics(monitor):
    exported_names = {
        family.name + "_total" * (family.type == "counter")
        for family in monitor.registry.collect()
        if family.name.startswith("shoal")
    }
    page, alerts = (ROOT / "docs/monitoring.md").read_text(), ROOT / "docker/alerts.yaml"
    assert set(re.findall(r"^\| `(shoal_\w+)`", page, re.M)) == exported_names
    assert set(re.findall(r"shoal_\w+", alerts.read_text())) <= exported_names


def test_worker_exports_metrics_and_pauses_before_committing_mass_rejections(
    kafka, create_input_topic, deployment_name, tmp_path
):
    topic, topics = create_input_topic(), Topics(deployment_name)
    points, _ = generate_blobs([(0, 0), (20, 0)], 400)
    produce_records(kafka, topic, [*({"x": x, "y": y} for x, y in points.tolist()), b"bad"])
    target_options = ("--brokers", kafka, "--input", topic, "--name", deployment_name)
    options = ("--set", "pause_on_rejections=0.5", "--set", "assignments=false")
    with WorkerProcess(tmp_path, *target_options, *options) as worker:
        metrics = worker.fetch_metrics(
            until=lambda metrics: metrics["shoal_clusters"] and metrics["shoal_rejections_total"]
        )
        assert (metrics["shoal_records_total"], metrics["shoal_lag_records"]) == (401, 0)
        assert metrics["shoal_events_total"] == len(read_topic(kafka, topics.events))
        assert worker.fetch_path("/ready")[0] == 200
        produce_records(kafka, topic, [{"renamed": 1}] * 3000)
        worker.fetch_metrics(until=lambda _: worker.fetch_path("/ready")[0] == 503)
        assert 'shoal_role{role="paused",task="0"} 1.0' in worker.fetch_path("/metrics")[1]
        assert worker.fetch_path("/live")[0] == 200
        assert worker.terminate_process() == 0
    assert len(read_topic(kafka, topics.rejected)) < 500
    messages = [orjson.loads(line)["event"] for line in worker.log.splitlines()]
    assert any(text.startswith("paused:") and "field x" in text for text in messages)


def test_documented_script_resubmits_repaired_rejections(
    kafka, create_input_topic, deployment_name
):
    source, rejected = create_input_topic(), create_input_topic()
    values = [b'{"amount_eur":5}', b'{"other":1}', b'{"amount_eur":6,"note":"\xff"}', None]
    batch = Batch.from_values(values, np.zeros(4, np.int64))
    rejections = [encode_rejection(batch, row, "a reason").value for row in range(4)]
    produce_records(kafka, rejected, rejections, [b"a", b"b", b"c", b"d"])
    (script,) = (block.code for block in extract_code_blocks(ROOT / "docs/monitoring.md"))
    replacements = {
        "127.0.0.1:9092": kafka,
        "payment-clusters.rejected": rejected,
        "payments": source,
    }
    for documented, actual in (
        replacements | {"resubmit": deployment_name, "100_000": "4"}
    ).items():
        script = script.replace(documented, actual)
    exec(script, {})
    assert [(message.key(), message.value()) for message in read_topic(kafka, source)] == [
        (b"a", b'{"amount":5}'),
        (b"c", b'{"amount":6,"note":"\xff"}'),
    ]
