"""The shipped Grafana dashboard and alerts, against a real Prometheus that scrapes the real service."""

import contextlib
import json
import re
import subprocess
import urllib.error
import urllib.request
from string import Template
from urllib.parse import urlencode

import pytest
import yaml
from rig import QUICK, free_port, outcome, submit, tool

from commands import ROOT, wait_for

DASHBOARD = json.loads((ROOT / "config/grafana/gemmscope.json").read_text())
HELD = "0000:02:00.0"


@contextlib.contextmanager
def prometheus(folder, scraped_port):
    """Yields a function that asks its API. The config is the shipped one, but quicker."""
    config, port = yaml.safe_load((ROOT / "config/prometheus/prometheus.yml").read_text()), free_port()
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "500ms"}
    config["rule_files"] = [str(ROOT / "config/prometheus" / name) for name in config["rule_files"]]
    config["scrape_configs"][0]["static_configs"][0]["targets"] = [f"127.0.0.1:{scraped_port}"]
    (folder / "prometheus.yml").write_text(json.dumps(config))
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def api(path, **values):
        try:
            with direct.open(f"http://127.0.0.1:{port}/api/v1/{path}?{urlencode(values)}") as answer:
                return json.load(answer)["data"]
        except urllib.error.HTTPError as error:
            assert error.code == 503, error.read()  # while it starts
        except urllib.error.URLError:
            assert server.poll() is None

    flags = f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data", "--log.level=warn"
    with subprocess.Popen([tool("prometheus"), *flags, f"--web.listen-address=127.0.0.1:{port}"]) as server:
        try:
            yield api
        finally:
            server.kill()


def test_every_query_has_an_answer_and_a_held_gpu_alerts(service, tmp_path):
    port, values = free_port(), {"__range": "1h", "__rate_interval": "1m"}
    service.reads(HELD, limiters=["hardware"], busy_share=1.0, power_limit_w=700)
    with prometheus(tmp_path, port) as api:  # first, since it waits 5 s before it scrapes
        service.start(simulated=True, metrics={"port": port}, experiments={"nightly": QUICK})
        assert outcome(submit("nightly"))["status"] == "done"

        def series(query):
            return (api("query", query=Template(query).substitute(values)) or {}).get("result")

        wait_for(lambda: series("count_over_time(gemmscope_arm_time_seconds[1m]) > 1"))
        (alert,) = wait_for(lambda: [x for x in api("alerts")["alerts"] if x["state"] == "firing"])
        assert [alert["labels"][key] for key in ("alertname", "device", "cause")] == ["GpuIsHeldBack", HELD, "limiter"]

        for variable in (x for x in DASHBOARD["templating"]["list"] if x["type"] == "query"):
            selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            found = api(f"label/{label}/values", **{"match[]": Template(selector).substitute(values)})
            values[variable["name"]] = "|".join(found)
        assert values["device"] == f"0000:01:00.0|{HELD}"
        targets = [(panel["title"], x) for panel in DASHBOARD["panels"] for x in panel.get("targets", ())]
        for title, target in targets:
            found = series(target["expr"]) or pytest.fail(f"{title}: nothing for {target['expr']}")
            assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= found[0]["metric"].keys(), title
        assert series(dict(targets)["Held back lately"]["expr"])[0]["value"][1] == "1"

        service.reads(HELD, limiters=["power"], busy_share=0.0, power_w=50)
        wait_for(lambda: series(dict(targets)["Held back lately"]["expr"])[0]["value"][1] == "0")
        assert "GpuIsHeldBack" in [x["labels"]["alertname"] for x in api("alerts")["alerts"]]  # it outlasts a rest
