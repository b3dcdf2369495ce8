import json
import os
import re
import shutil
import subprocess
import time
from contextlib import suppress

import httpx
import psutil
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from invase_service.engine.options import Options
from invase_service.loading import load_model
from invase_service.server.observability import input_drift, prometheus
from tests.support import (
    DEMO,
    PENGUIN,
    ROOT,
    edit_manifest,
    free_port,
    random_penguins,
    run,
    serving,
    wait_for,
)

needs_prometheus = pytest.mark.skipif(
    not shutil.which("promtool") and "CI" not in os.environ, reason="Prometheus is not installed"
)
ALERTS = ROOT / "deploy/alerts.yml"
MASS = {"edges": [3500.0, 4500.0], "counts": [0, 0, 20, 50, 30]}
ISLAND = {"categories": ["Biscoe"], "counts": [0, 0, 60, 40]}


def with_histograms(folder):
    shutil.copytree(DEMO, folder)
    [version] = folder.glob("[0-9]*")
    known = {"body_mass_g": MASS, "island": ISLAND}
    features = json.loads((version / "manifest.json").read_text())["features"]
    edit_manifest(version, features=[f | {"histogram": known.get(f["name"])} for f in features])
    return version


def samples(text, name, **labels):
    return [
        sample
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == f"invase_{name}" and labels.items() <= sample.labels.items()
    ]


def by_bin(text, name, feature):
    found = sorted(samples(text, name, feature=feature), key=lambda s: int(s.labels["bin"]))
    return [sample.value for sample in found]


@pytest.fixture(scope="module")
def workers(tmp_path_factory):
    """Two workers, and what their metrics were before any request."""
    models = tmp_path_factory.mktemp("models")
    version = with_histograms(models / "penguins")
    with serving(models, "--workers", 2, "--reload-interval", 0.2) as server:
        server.version, server.at_first = version, server.get("/metrics").text
        yield server


def test_what_alerts_watch_is_there_before_its_first_event(workers):
    for name, labels in [
        ("errors_total", {"status": "500"}),
        ("errors_total", {"status": "503"}),
        ("model_load_failures_total", {"model": "penguins"}),
        ("warnings_total", {"code": "out_of_range"}),
    ]:
        assert [sample.value for sample in samples(workers.at_first, name, **labels)] == [0]


def test_rows_are_counted_in_the_training_bins(workers):
    rows = [*random_penguins(60), PENGUIN | {"island": "Atlantis", "body_mass_g": None}]
    workers.explain(*rows[:50])
    for row in rows[50:]:
        workers.post("/predict", json={"instances": [row]})
    wait_for(lambda: workers.metric("invase_feature_bin_rows_total") == 2 * len(rows))
    text, masses = workers.get("/metrics").text, [row["body_mass_g"] for row in rows[:-1]]
    [middle] = samples(text, "feature_bin_training_share", feature="body_mass_g", bin="3")
    low, high = map(float, middle.labels["holds"].removeprefix("over ").split(", up to "))
    assert (low, high) == pytest.approx((3500, 4500), abs=50)
    light, heavy = sum(mass <= low for mass in masses), sum(mass > high for mass in masses)
    counted = by_bin(text, "feature_bin_rows_total", "body_mass_g")
    assert counted == [1, 0, light, 60 - light - heavy, heavy]
    assert by_bin(text, "feature_bin_training_share", "body_mass_g") == [0, 0, 0.2, 0.5, 0.3]
    holds = {
        sample.labels["holds"]: sample.labels["bin"]
        for sample in samples(text, "feature_bin_training_share", feature="island")
    }
    counted = by_bin(text, "feature_bin_rows_total", "island")
    biscoe = sum(row["island"] == "Biscoe" for row in rows)
    expected = {"missing": 0, "a new category": 1, "'Biscoe'": biscoe}
    expected["another category"] = 60 - biscoe
    assert {name: counted[int(place)] for name, place in holds.items()} == expected
    assert "Atlantis" not in text


@needs_prometheus
def test_a_real_prometheus_scrapes_every_series_that_the_rules_use(workers, tmp_path):
    config = (ROOT / "deploy/prometheus.yml").read_text()
    config = config.replace(":8000", f":{workers.port}").replace("15s", "200ms")
    (tmp_path / "prometheus.yml").write_text(config)
    shutil.copy(ALERTS, tmp_path)
    workers.explain(PENGUIN)
    address = f"127.0.0.1:{free_port()}"
    options = {"config.file": "prometheus.yml", "storage.tsdb.path": "data"}
    options |= {"web.listen-address": address, "log.level": "error"}
    command = ["prometheus", *(f"--{name}={value}" for name, value in options.items())]

    with httpx.Client(base_url=f"http://{address}/api/v1") as api:

        def scraped():
            with suppress(httpx.TransportError, ValueError):
                return api.get("/query", params={"query": "up == 1"}).json()["data"]["result"]

        with subprocess.Popen(command, cwd=tmp_path) as process:
            try:
                wait_for(scraped)
                names = api.get("/label/__name__/values").json()["data"]
                groups = api.get("/rules").json()["data"]["groups"]
            finally:
                process.terminate()
    assert set(re.findall(r"invase_\w+", ALERTS.read_text())) <= set(names)
    assert len(groups) == 2


def test_a_killed_worker_does_not_hold_the_version_back(workers):
    wait_for(lambda: workers.log().count("Application startup complete") == 2)
    children = psutil.Process(workers.process.pid).children()
    victim = next(child for child in children if "spawn_main" in " ".join(child.cmdline()))
    # It dies while its parent, which asks twice a second, is waiting for a sign of life.
    victim.suspend()
    time.sleep(1)
    victim.kill()
    shutil.copytree(workers.version, workers.version.with_name("7"))

    def version():
        with suppress(httpx.TransportError):
            return workers.metric("invase_model_version")

    wait_for(lambda: version() == 7)


def test_series_are_bounded_and_an_older_version_is_not_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(input_drift, "MAX_MONITORED", 1)
    version = with_histograms(tmp_path / "penguins")
    old, new, monitor = load_model(version)[1], load_model(version)[1], prometheus.Monitor()
    monitor.serving({"penguins": old})
    before = samples(monitor.exposition().decode(), "feature_bin_rows_total")
    monitor.serving({"penguins": new})
    monitor.explained(old, old.engine.explain(old.engine.batch(PENGUIN), Options()))
    monitor.flush()
    assert samples(monitor.exposition().decode(), "feature_bin_rows_total") == before
    assert len({sample.labels["feature"] for sample in before}) == 1


# A sample a minute. `0+20x150` starts at 0 and rises by 20, 150 times; `_` is no sample.
# Rules are evaluated every 30 minutes, so a trouble that must last has to begin by minute 120.
BINS, SHARES = "invase_feature_bin_rows_total", "invase_feature_bin_training_share"
COMPARED, FAILED = "invase_compared_rows_total", "invase_disagreeing_rows_total"
MISMATCH, DISTANCE = '{model="m",check="mismatch"}', '{model="s",check="distance"}'
HEALTHY = {
    COMPARED + MISMATCH: "0+100x150",
    FAILED + MISMATCH: "0+0.5x150",
    "invase_disagreement_limit" + MISMATCH: "0.01x150",
    COMPARED + DISTANCE: "0+100x150",
    FAILED + DISTANCE: "0+15x150",
    "invase_disagreement_limit" + DISTANCE: "0.2x150",
    'up{job="invase",instance="a"}': "1x150",
    'invase_errors_total{status="500"}': "0x150",
    'invase_errors_total{status="422"}': "0+1x150",
    'invase_model_load_failures_total{model="m"}': "0x150",
    "invase_decision_log_failures_total": "0x150",
    'invase_model_version{model="m",instance="a"}': "1x118 2x31",
    'invase_model_version{model="m",instance="b"}': "1x120 2x29",
    'invase_rows_total{model="m",operation="explain"}': "0+100x150",
    'invase_warnings_total{model="m",code="unknown_key"}': "0+100x150",
    'invase_warnings_total{model="m",code="out_of_range"}': "0+1x150",
    BINS + '{model="m",feature="f",bin="1"}': "0x150",
    BINS + '{model="m",feature="f",bin="2"}': "0+45x150",
    BINS + '{model="m",feature="f",bin="3"}': "0+55x150",
    SHARES + '{model="m",feature="f",bin="1",holds="new"}': "0x150",
    SHARES + '{model="m",feature="f",bin="2",holds="low"}': "0.5x150",
    SHARES + '{model="m",feature="f",bin="3",holds="high"}': "0.5x150",
    'invase_divergence_rows_total{model="m",le="0.03"}': "0+95x150",
    'invase_divergence_rows_total{model="m",le="1"}': "0+100x150",
    'invase_divergence_rows_total{model="m",le="+Inf"}': "0+100x150",
    'invase_audit_divergence_90{model="m"}': "0.02x150",
    'invase_feature_selected_total{model="m",feature="f"}': "0+55x150",
    'invase_audit_selection_rate{model="m",feature="f"}': "0.6x150",
}
TROUBLES = [
    (None, {}),
    ("Down", {'up{job="invase",instance="a"}': "1x110 0x40"}),
    ("Down", {'up{job="invase",instance="a"}': "1x100 stale"}),
    ("Down", {'up{job="invase",instance="a"}': "_x150"}),
    ("RequestsFail", {'invase_errors_total{status="500"}': "0x147 1x3"}),
    ("VersionRefused", {'invase_model_load_failures_total{model="m"}': "0x145 1x5"}),
    ("VersionRefused", {'invase_model_load_failures_total{model="new"}': "_x145 1x5"}),
    (None, {'invase_model_load_failures_total{model="new"}': "_x100 1x50"}),
    ("PromotionFailed", {'invase_promotion_failed{model="m"}': "0x110 1x40"}),
    ("ReplicasDisagree", {'invase_model_version{model="m",instance="b"}': "1x150"}),
    ("DecisionsNotLogged", {"invase_decision_log_failures_total": "0x147 1x3"}),
    ("FeatureDrifted", {BINS + '{model="m",feature="f",bin="2"}': "0+10x150"}),
    ("FeatureDrifted", {BINS + '{model="m",feature="f",bin="1"}': "0+10x150"}),
    (None, {BINS + f'{{model="m",feature="f",bin="{at}"}}': f"0+{at**2}x150" for at in (1, 2, 3)}),
    ("UnfamiliarValues", {'invase_warnings_total{model="m",code="out_of_range"}': "0+9x150"}),
    ("SelectionsFallShort", {'invase_divergence_rows_total{model="m",le="0.03"}': "0+50x150"}),
    ("ModelChanged", {FAILED + MISMATCH: "0+3x150"}),
    ("ModelChanged", {FAILED + DISTANCE: "0+25x150"}),
    (None, {COMPARED + DISTANCE: "0+4x150", FAILED + DISTANCE: "0+1x150"}),
    ("SelectionsDrifted", {'invase_feature_selected_total{model="m",feature="f"}': "0x150"}),
]


@needs_prometheus
def test_each_trouble_fires_its_alert_and_no_other(tmp_path):
    def case(alert, changes):
        firing = [{"labels": f'{{alertname="Invase{alert}"}}', "value": 1}] if alert else []
        query = 'count by (alertname) (ALERTS{alertstate="firing"})'
        return {
            "interval": "1m",
            "input_series": [{"series": s, "values": v} for s, v in (HEALTHY | changes).items()],
            "promql_expr_test": [{"expr": query, "eval_time": "150m", "exp_samples": firing}],
        }

    tests = {"rule_files": [str(ALERTS)], "evaluation_interval": "30m"}
    tests["tests"] = [case(*trouble) for trouble in TROUBLES]
    (tmp_path / "tests.yml").write_text(yaml.safe_dump(tests))
    result = run("promtool", "test", "rules", tmp_path / "tests.yml")
    assert result.returncode == 0, result.stdout + result.stderr
    alerts = set(re.findall(r"alert: Invase(\w+)", ALERTS.read_text()))
    assert alerts == {alert for alert, _ in TROUBLES if alert}
