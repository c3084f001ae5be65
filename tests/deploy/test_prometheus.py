"""The dashboard and the alerts, against a real Prometheus that scrapes a real service."""

import json
import re
import subprocess
from pathlib import Path
from urllib.parse import urlencode

import pytest
import yaml

from tests.folder import eventually
from tests.web.serving import Client, append, follow

DEPLOY = Path(__file__).parents[2] / "deploy"
RULES = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((DEPLOY / "grafana/dashboard.json").read_text())


def promtool(*arguments, stdin=""):
    done = subprocess.run(["promtool", *arguments], input=stdin, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def prometheus(folder):
    """Starts one with the shipped configuration, but for its target and its pace."""
    started = []

    def start(port):
        config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
        config["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{port}"]}]
        folder.write("prometheus.yml", yaml.safe_dump(config))
        options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0"]
        with (log := folder.path / "prometheus.log").open("wb") as errors:
            started.append(subprocess.Popen(["prometheus", *options], cwd=folder.path, stderr=errors))
        api = Client(int(eventually(lambda: re.search(r"Listening on.*127\.0\.0\.1:(\d+)", log.read_text()))[1]))
        eventually(lambda: api("/-/ready").status == 200)
        return api

    yield start
    for process in started:
        process.kill()
        process.wait()


def test_every_query_returns_numbers(folder, prometheus):
    records = [{"k": "a", "x": n % 17} for n in range(40)] + [{"k": "a", "x": "hot"}]
    _, service = follow(folder, records)
    api = prometheus(service.port)

    def values(query):
        reply = api(f"/api/v1/query?{urlencode({'query': query})}").json()
        assert reply["status"] == "success", (query, reply)
        return [float(series["value"][1]) for series in reply["data"]["result"]]

    def scraped_more():
        append(folder, records)
        return values("increase(streamkit_summaries_total[5m]) > 0")

    eventually(lambda: values("streamkit_records_total"))
    eventually(scraped_more)
    panels = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
    # A healthy service fires no alert, so each rule is asked for the figure that it holds against its threshold.
    alerts = [re.fullmatch(r"(?s)(.*)[<>] [\d.]+\s*", rule["expr"])[1] for rule in RULES]
    for query in panels + alerts:
        found = values(query.replace("$pipeline", "plant").replace("$__rate_interval", "5m"))
        assert found and all(value >= 0 for value in found), (query, found)

    name, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", DASHBOARD["templating"]["list"][1]["query"]).groups()
    assert api(f"/api/v1/label/{label}/values?match[]={name}").json()["data"] == ["plant"]
    eventually(lambda: {rule["health"] for rule in api("/api/v1/rules").json()["data"]["groups"][0]["rules"]} == {"ok"})
    promtool("check", "metrics", stdin=service("/metrics").text)


def test_promtool_accepts_the_configuration_and_the_rules():
    promtool("check", "config", DEPLOY / "prometheus/prometheus.yml")


def test_each_alert_fires_for_its_own_fault_and_none_for_an_idle_stream(folder):
    healthy = {
        "up": "1x30",
        "streamkit_ready": "1x30",
        "streamkit_records_total": "0+6000x30",
        "streamkit_rejected_total": "0+6x30",
        "streamkit_lag_records": "500x30",
        "streamkit_last_commit_timestamp_seconds": "0+60x30",
        "streamkit_state_bytes": "10x30",
        "streamkit_max_state_bytes": "100x30",
    }
    still = {
        f"streamkit_{name}": "0x30" for name in ("records_total", "rejected_total", "last_commit_timestamp_seconds")
    }
    silent = {name: "_x30" for name in healthy if name != "up"}
    cases = [
        (None, {}),
        (None, still | {"streamkit_lag_records": "0x30"}),
        ("StreamkitCommitsStalled", still | {"streamkit_lag_records": "5x30"}),
        ("StreamkitLagging", {"streamkit_lag_records": "50000x30"}),
        ("StreamkitRejecting", {"streamkit_rejected_total": "0+600x30"}),
        ("StreamkitStateNearLimit", {"streamkit_state_bytes": "90x30"}),
        ("StreamkitNotReady", {"streamkit_ready": "0x30"}),
        ("StreamkitDown", {"up": "0x30"} | silent),
        ("StreamkitDown", {"job": "pods", "up": "1x5 0x24"} | silent | {"streamkit_ready": "1x5 stale"}),
        (None, {"job": "pods", "up": "0x30"} | silent),  # another program's pod
    ]
    assert {alert for alert, _ in cases} == {None} | {rule["alert"] for rule in RULES}
    tests = [
        {
            "interval": "1m",
            "input_series": [
                {
                    "series": f'{name}{{job="{fault.get("job", "streamkit")}",pipeline="plant",instance="a"}}',
                    "values": fault.get(name, values),
                }
                for name, values in healthy.items()
            ],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": "25m",
                    "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else [],
                }
            ],
        }
        for alert, fault in cases
    ]
    plan = {"rule_files": [str(DEPLOY / "prometheus/alerts.yml")], "tests": tests}
    promtool("test", "rules", folder.path / folder.write("tests.yml", yaml.safe_dump(plan)))
