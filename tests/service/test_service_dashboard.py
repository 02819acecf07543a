"""The dashboard of the real service, in a real browser."""

import http.client
import os
import random
import signal
import socket
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from rig import QUICK, free_port, submit

from browser import new_tab
from commands import ROOT, wait_for
from gemmscope.analysis.measure.workload import Range
from gemmscope.model.episode import Episode, Process
from gemmscope.model.errors import RunError
from gemmscope.report.html.dashboard_charts import PERIODS, Charts
from gemmscope.service import config, web_children, web_renderer
from gemmscope.service.channel import ask
from gemmscope.service.node import Node
from gemmscope.service.web_dashboard import Dashboard
from gemmscope.telemetry.source import PIDS
from nights import keep, night

MARKUP = "<img src=x onerror=alert(1)>\"'&#"
HOT = "0000:02:00.0"


def get(port, path, host="localhost", method="GET"):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request(method, path, headers={"Host": host})
    with connection.getresponse() as answer:
        return SimpleNamespace(status=answer.status, headers=answer.headers, text=answer.read().decode())


def test_every_page_in_a_browser_with_markup_in_names(service, tmp_path):
    for day in range(2):
        keep(night(day, random.Random(day), "data/normal", name=MARKUP))
    port, later = free_port(), time.strftime("%H:%M", time.localtime(time.time() + 6 * 3600))
    schedules = [{"experiment": MARKUP, "at": later}]
    service.start(simulated=True, metrics={"port": port}, experiments={MARKUP: QUICK}, schedules=schedules)
    service.reads(HOT, temp_c=89, limiters=["thermal"], busy_share=1.0, power_limit_w=700, **{PIDS: [os.getpid()]})
    ask("hold")
    submit(MARKUP)
    service.until(lambda status: any(x["abnormal"] and x["processes"] for x in status["episodes"]))
    ask("flush")
    address, events = f"http://127.0.0.1:{port}/", []
    with new_tab() as tab:
        for kind in ("console", "pageerror", "dialog", "request"):
            tab.on(kind, lambda event: events.append(getattr(event, "url", event)))

        def follow(place, name):
            with tab.expect_navigation():
                tab.locator(place).get_by_role("link", name=name).first.click()
            assert not tab.locator("img").count()
            assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth")
            return tab.inner_text("body")

        tab.set_viewport_size({"width": 360, "height": 640})
        assert "default-src 'none'" in tab.goto(address).headers["content-security-policy"]
        for span in ("Hour", "Week", "Day"):
            assert "1 of 2 GPUs is held back now." in follow("nav", span)
            assert [x.locator("path.abnormal").count() for x in tab.locator(".gpu").all()] == [0, 3]
        assert "300 / 700 W" in tab.locator(".figures").last.inner_text()
        assert f"process {os.getpid()}, {psutil.Process().username()}" in tab.inner_text("#episodes")
        assert all(MARKUP in tab.inner_text(x) for x in ("#queue", "#schedules", "#runs"))
        assert "Replay" not in follow("#episodes", HOT) and tab.locator(".gpu").count() == 1
        assert f"{MARKUP}, 2 finished runs" in follow("#schedules", MARKUP)
        follow("header", "Dashboard")
        follow("#runs", "all runs")
        assert "Repeat it" in follow("main", MARKUP)
    assert all(str(event).startswith(address) for event in events), events
    assert "numpy" not in Path(f"/proc/{service.process.pid}/maps").read_text()


def test_host_names_wrong_addresses_and_a_replay(service):
    port, replay = free_port(), {"replay": str(ROOT / "tests/recordings/hot")}
    service.start(metrics={"port": port}, telemetry=replay)
    for host in ("localhost", f"127.0.0.1:{port}", "[::1]:80", socket.gethostname().upper()):
        assert "<b>Replay.</b>" in get(port, "/", host).text
    assert {get(port, x, "other.example").status for x in ("/", "/runs", "/report?run=1", "/history")} == {403}
    assert {get(port, x, "other.example").status for x in ("/metrics", "/health?x=1")} == {200}
    head = get(port, "/health", method="HEAD")
    assert (head.text, int(head.headers["Content-Length"])) == ("", len(get(port, "/health").text))
    assert get(port, "/?refresh=on&gpu=%ff%00<b>").headers["Refresh"] == "30"
    assert get(port, "/?span=year").status == 400
    assert {get(port, "/none").status, get(port, "/", method="POST").status} == {404}
    assert get(port, f"/report?run={ROOT}/tests/recordings/hot").text == "There is no such run.\n"
    service.configure(metrics={"port": port, "names": ["other.example"]}, telemetry=replay)
    service.process.send_signal(signal.SIGHUP)
    service.says("Reloaded")
    assert get(port, "/", "other.example").status == 200


@pytest.mark.parametrize(
    ("address", "publish", "shown"), [("::1", False, True), ("0.0.0.0", False, False), ("0.0.0.0", True, True)]
)
async def test_who_sees_users_names(home, address, publish, shown):
    home.mkdir()
    settings = config.Config(episodes=config.EpisodeSettings(publish_users=publish))
    node, now_ns = Node(config.Loaded(settings, None, None), home, []), time.time_ns()
    episode = Episode("gpu", "closed", now_ns - 10**9, now_ns, processes=(Process(7, MARKUP, "alice"),))
    await node.ledger.save_episodes([episode], [], {})
    (page,) = (await Dashboard(node, config.MetricsServer(), [address]).reply("localhost", "/", {})).body
    await node.aclose()
    assert (b"alice" in page, b"&lt;img" in page, b"<img" in page) == (shown, True, False)


async def test_refreshing_is_on_only_if_asked(home):
    home.mkdir()
    node = Node(config.Loaded(config.Config(), None, None), home, [])
    pages = Dashboard(node, config.MetricsServer(), ["127.0.0.1"])
    replies = [await pages.reply("localhost", "/", {"refresh": x}) for x in ("on", "off", "no")]
    await node.aclose()
    assert [(x.status, x.refresh_s) for x in replies] == [(200, 30), (200, None), (400, None)]


def test_a_report_hides_users_too():
    run = night(0, random.Random(0), "data/normal")
    run_id = keep(replace(run, meta=run.meta.updated(command="gemmscope watch /home/alice/train")))
    assert ["alice" in web_renderer.page_of("/report", {"run": run_id}, x) for x in (True, False)] == [True, False]


async def test_a_page_that_takes_too_long_is_ended(home, monkeypatch):
    monkeypatch.setattr(web_children, "LIMIT_S", 0)
    with pytest.raises(RunError, match="took over 0 s"):
        await web_children.Renderers(home).page("/runs", {}, True)
    wait_for(lambda: not [x for x in psutil.Process().children() if "web_renderer" in " ".join(x.cmdline())])


def test_a_time_without_readings_is_a_gap():
    charts = Charts(PERIODS["hour"], now_s=3599)
    for minute in (0, 1, 2, 30):
        charts.add(minute, {"gpu": {"core_mhz": Range(900, 1100, 2000, 2)}})
    clock, power, _ = charts.panels("gpu")
    assert ([mark.path.count("M") for mark in clock.marks], power.marks) == ([2, 2], [])
