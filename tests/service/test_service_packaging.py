"""The shipped config, unit, metrics and rules, through the programs that read them."""

import asyncio
import json
import re
import shutil
import subprocess
import sys
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families
from rig import QUICK, free_port, outcome, submit, tool

from commands import ROOT, as_json, gemmscope
from gemmscope.model.errors import InputError
from gemmscope.service import channel, config
from gemmscope.store.ledger import Ledger

SHIPPED = ROOT / "config/gemmscope.yaml"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_commented_config_shows_the_defaults(tmp_path):
    plain = config.load(None).config
    assert config.load(SHIPPED).config == plain
    (tmp_path / "full.yaml").write_text(re.sub("(?m)^# ", "", SHIPPED.read_text().split("\n", 2)[2]))
    full = config.load(tmp_path / "full.yaml").config
    assert (full.telemetry, full.jobs, full.metrics) == (plain.telemetry, plain.jobs, config.MetricsServer())
    assert (full.mqtt, len(full.schedules)) == (config.Mqtt(port=1883), 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("node: a/b", "line 1: node: 'a/b' must be up to 64"),
        ("\nmqtt: {prot: 1}", "line 2: mqtt.prot: unknown key; did you mean port"),
        ("mqtt: {host: 'mqtt://broker'}", "mqtt.host: 'mqtt://broker' is not a host"),
        ("mqtt: {username: a, password_file: none}", "none: No such file"),
        ("mqtt: {tls: {ca_file: none.pem}}", "mqtt.tls: cannot use .*none.pem"),
        pytest.param(f"telemetry: {{replay: {'x' * 300}}}", "File name too long", id="long"),
        ("telemetry: {replay: .}", "has no samples"),
        ("experiments: {a: none.yaml}", "experiments.a: .*none.yaml: No such file"),
        ("experiments:\n  a:\n    problem: {m: 1}", "line 3: experiments.a.problem.n: this key is required"),
        ("schedules: [{experiment: a, at: '2:30'}]", "`experiments` has no 'a'"),
        ("schedules: [{experiment: a}]", "give either `at`"),
        ("schedules: [{experiment: a, every: 1h, device: gpu}]", "device: 'gpu' is not auto"),
    ],
)
def test_a_fault_in_the_config_is_named_with_its_place(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(InputError, match=f"c.yaml: .*{message}"):
        config.load(tmp_path / "c.yaml")


def test_the_unit_is_valid_and_hardened(tmp_path):
    unit = tmp_path / "gemmscope.service"
    # `verify` wants the program to exist.
    unit.write_text((ROOT / "systemd" / unit.name).read_text().replace("/opt/gemmscope/bin/gemmscope", sys.executable))
    run(tool("systemd-analyze"), "verify", "--recursive-errors=no", unit)
    report = run(tool("systemd-analyze"), "security", "--offline=true", unit)
    assert float(re.search(r"exposure level.*: (\d+\.\d)", report)[1]) <= 3
    assert f"GEMMSCOPE_HOME={channel.PACKAGED_HOME} " in unit.read_text()


def test_the_packaged_service_is_found_without_flags(service, home, tmp_path, monkeypatch):
    service.start()
    monkeypatch.delenv("GEMMSCOPE_HOME")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / ("long" * 40)))
    monkeypatch.setattr(channel, "PACKAGED_HOME", home)
    assert channel.ask("status")["home"] == str(home)


def test_metrics_health_and_rules(service, broker):
    def get(route):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return direct.open(f"http://127.0.0.1:{port}{route}").read().decode()

    port, name = free_port(), 'a "quoted"\\name\n'
    service.start(simulated=True, metrics={"port": port}, mqtt={"port": broker.port})
    arm = outcome(submit(QUICK | {"name": name}))["summary"]["arms"][0]
    service.stop()
    service.start(simulated=True)
    service.until(lambda status: status["gpus"][0]["sample"])
    text = get("/metrics")
    run(tool("promtool"), "check", "metrics", input=text)
    run(tool("promtool"), "check", "config", ROOT / "config/prometheus/prometheus.yml")
    first = {family.samples[0].name: family.samples[0] for family in text_string_to_metric_families(text)}
    assert first["gemmscope_gpu_core_clock_hertz"].value == 1.5e9
    assert first["gemmscope_arm_time_seconds"].value == pytest.approx(arm["time_us"] / 1e6)
    assert first["gemmscope_arm_time_seconds"].labels["experiment"] == name
    assert "gemmscope_gpu_memory_clock_hertz" not in first
    assert set(re.findall(r"gemmscope_\w+", (ROOT / "config/prometheus/alerts.yml").read_text())) <= first.keys()
    assert json.loads(get("/health"))["healthy"] is True
    assert "Connection refused" in gemmscope("status").stdout.replace("\n ", "")


def test_the_services_first_formats_open_whole(home, tmp_path):
    shutil.copytree(ROOT / "tests/formats/service-1", home)

    async def read(ledger):
        return await ledger.unfinished(), await ledger.unsent(), await ledger.marks(), await ledger.results()

    jobs, unsent, marks, results = asyncio.run(read(Ledger(home)))
    assert ([job.experiment["problem"][0]["m"] for job in jobs], unsent, [*marks], [x["name"] for x in results]) == (
        [64],
        1,
        ["open"],
        ["gemm"],
    )
    assert as_json("telemetry", tmp_path / "all.csv")["samples"] == 20


def test_a_bare_tls_key_turns_it_on_and_paths_start_at_the_file(tmp_path):
    (tmp_path / "c.yaml").write_text("mqtt:\n  tls:\njobs: {python: bin/python}")
    loaded = config.load(tmp_path / "c.yaml")
    assert (loaded.broker.port, loaded.broker.tls.check_hostname) == (8883, True)
    assert loaded.config.jobs.python == str(tmp_path / "bin/python")
