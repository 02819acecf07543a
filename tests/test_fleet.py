"""Fleet runs through a real Mosquitto."""

import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import time
from contextlib import ExitStack, closing
from unittest import mock

import pytest
from rig import QUICK, Broker, Service, Subscriber, tool

import simulated_fleet as sim
from commands import ROOT, as_json, experiment, json_in_process, start, wait_for
from gemmscope.fleet import gather, stored, tracker
from gemmscope.model.errors import InputError, RunError
from gemmscope.report import fleet as report
from gemmscope.report.html import fleet as page
from gemmscope.service.channel import ask
from gemmscope.store import fleet_file

ARM = {"a-normal": "normal"}
GPUS = [f"0000:0{slot}:00.0" for slot in range(1, 9)]
MARKUP = "<script>alert(1)</script>\x1b[2J"


@pytest.fixture
def broker(tmp_path, monkeypatch):
    monkeypatch.setattr(tracker, "ASK_PERIOD_S", 0.2)
    found = Broker(tmp_path)
    yield found
    found.stop()


def client_config(broker, **login):
    path = broker.folder / f"{login.get('username', 'client')}.yaml"
    path.write_text(json.dumps({"mqtt": {"port": broker.port, **login}}))
    return path


def plan(broker, content=QUICK, patterns=(), **login):
    return gather.plan(experiment(broker.folder, json.dumps(content)), client_config(broker, **login), patterns)


def follow(path, timeout_s=60, progress=lambda _: None):
    gather.follow(path, None, timeout_s, progress, print)
    return stored.result(path)


def jobs(path):
    with closing(fleet_file.FleetFile(path)) as file:
        return {job.node: job for job in file.jobs}


def states(path):
    return {node: job.state for node, job in jobs(path).items()}


def with_accounts(broker, users):
    folder, shipped = broker.folder, ROOT / "config/mosquitto"
    (folder / "gemmscope.passwd").touch(0o600)
    for user in users:
        subprocess.run([tool("mosquitto_passwd"), "-b", folder / "gemmscope.passwd", user, f"{user} pw"], check=True)
        (folder / f"{user}.password").write_text(f"{user} pw\n")
    shutil.copy(shipped / "gemmscope.acl", folder)
    settings = re.sub("/etc/mosquitto|/var/lib/mosquitto", str(folder), (shipped / "mosquitto.conf").read_text())
    broker.settings = settings.replace("listener 1883 ", f"listener {broker.port} ")
    return {user: {"username": user, "password_file": str(folder / f"{user}.password")} for user in users}


def test_real_nodes_through_a_killed_client_a_broker_restart_and_a_lost_node(broker, tmp_path, monkeypatch):
    names = ("a", "b", "lost")
    login = with_accounts(broker, [*names, "operator"])
    broker.start()

    def tell(name, op):
        with monkeypatch.context() as patch:
            patch.setenv("GEMMSCOPE_HOME", str(tmp_path / name / "home"))
            return ask(op)

    def runs(name):
        return [path.stem for path in (tmp_path / name / "home/runs").glob("*.sqlite")]

    with ExitStack() as stack:
        services = {}
        for name in names:
            (tmp_path / name).mkdir()
            services[name] = service = Service(tmp_path / name)
            stack.callback(service.stop)
            env = os.environ | {"GEMMSCOPE_HOME": str(tmp_path / name / "home")}
            mqtt = {"port": broker.port, "accept_jobs": True, **login[name]}
            service.start(simulated=name == "a", env=env, ready=False, node=name, mqtt=mqtt)
        for service in services.values():
            service.says("Connected")
        for name in names:
            tell(name, "pause")  # the jobs wait until the test is ready for them

        config = client_config(broker, **login["operator"])
        wait_for(lambda: all(x.paused for x in gather.nodes(gather.broker_of(config)).values()))
        listed = as_json("fleet", "nodes", "--config", config)["nodes"]
        assert [(x["node"], x["state"], len(x["gpus"])) for x in listed] == [
            ("a", "online", 2),
            ("b", "online", 0),
            ("lost", "online", 0),
        ]

        # One node's account can neither speak as another, nor send a job.
        node = Subscriber(broker, "a-second-login", ("a", "a pw"))
        node.send({"schema": 1, "state": "offline"}, "gemmscope/b/status", retain=True)
        node.close()
        by_a_node = plan(broker, patterns=["a", "b"], **login["a"])
        assert "Not authorized" in follow(by_a_node).jobs[0].reason
        assert [tell(name, "status")["jobs"] for name in names] == [[], [], []]
        assert gather.nodes(gather.broker_of(config))["b"].state == "online"
        by_a_node.unlink()

        client = start("fleet", "run", experiment(tmp_path, json.dumps(QUICK)), "--config", config)
        stack.callback(client.kill)
        (path,) = wait_for(fleet_file.paths)
        wait_for(lambda: set(states(path).values()) == {"queued"})
        with pytest.raises(RunError, match="another process"):
            follow(path)
        client.kill()
        client.communicate()
        services["lost"].stop(signal.SIGKILL)
        assert stored.result(path).status == "unfinished"

        # The summary of a is published to nobody, and the broker loses it. The ledger of a forgets it too.
        tell("a", "resume")
        wait_for(lambda: (x := tell("a", "status"))["finished"] and not x["mqtt"]["unsent_summaries"])
        broker.stop()
        (tmp_path / "mosquitto.db").unlink(missing_ok=True)
        with closing(sqlite3.connect(tmp_path / "a/home/service.sqlite")) as ledger, ledger:
            ledger.execute("DELETE FROM jobs")
            assert ledger.execute("SELECT until_s - strftime('%s') FROM handled").fetchone()[0] > 300 * 86400
        broker.start()

        class CutOffError(Exception):
            pass

        def meddle(counts):
            if counts["done"] == 1 and tell("b", "status")["state"] == "paused":
                broker.stop(signal.SIGTERM)
                tell("b", "resume")
                broker.start()
            if counts["done"] == 2:
                raise CutOffError

        with pytest.raises(CutOffError):
            follow(path, progress=meddle)
        monkeypatch.setattr(tracker, "PATIENCE_S", 0.1)
        result = follow(path)
    assert states(path) == {"a": "done", "b": "done", "lost": "offline"}
    assert [runs(name) for name in names] == [[jobs(path)["a"].run_id], [jobs(path)["b"].run_id], []]
    assert [{x.node for x in group.members} for group in result.comparison.groups] == [{"a", "b"}] * 2
    assert all("Traceback" not in service.log for service in services.values())
    broker.stop()
    assert as_json("fleet", "show", "-o", tmp_path / "fleet.html") == json.loads(json.dumps(result.document()))
    assert "it went offline after taking the job" in (tmp_path / "fleet.html").read_text()


class Nodes(Subscriber):
    """Plays many nodes. `answers` gives each one's reply and summary, by the job's device."""

    def __init__(self, broker, answers):
        super().__init__(broker)
        self.answers, self.jobs = answers, []
        self.client.message_callback_add("gemmscope/+/jobs", self._answer)

    def say(self, node, topic, payload, **options):
        text = payload if isinstance(payload, str) else json.dumps(payload)
        return self.client.publish(f"gemmscope/{node}/{topic}", text, 1, **options)

    def online(self, node, gpus=GPUS):
        status = {"state": "online"} | ({"gpus": [{"device": x} for x in gpus]} if gpus else {})
        self.say(node, "status", status, retain=True).wait_for_publish(20)

    def _answer(self, _, __, message):
        node, job = message.topic.split("/")[1], json.loads(message.payload)
        self.jobs.append((node, job))
        device = job["id"].split(".", 1)[1]
        reply, summary = self.answers[node](device)
        if summary:
            self.say(node, f"runs/{device}/summary", summary)
        if reply is not None:
            self.say(node, f"replies/{job['id']}", {"accepted": True, "run_id": device} | reply)

    def close(self):
        self.heard.clear()  # some of it is malformed on purpose
        super().close()


def test_every_gpu_is_covered_and_no_node_spoils_the_run(broker, monkeypatch):
    good, hot = sim.summary("both", ARM), sim.summary("both", ARM, 0.9, **sim.HOT)
    marked = good | {"arms": [good["arms"][0] | {"time_us": 99, "kernel": MARKUP + "k" * 10**5}]}
    answers = {
        "eight": lambda device: ({}, hot if device == GPUS[5] else good),
        "markup": lambda _: ({}, marked),
        "late": lambda _: ({}, good),
        "refuses": lambda _: ({"accepted": False, "run_id": None, "reason": MARKUP}, None),
        "fails": lambda _: ({}, {"status": "failed", "error": "out of memory", "arms": []}),
        "cancels": lambda _: ({"status": "cancelled", "error": "it expired\n  in the queue"}, None),
        "paused": lambda _: ({"status": "queued", "waiting_for": "the service to resume"}, None),
        "silent": lambda _: (None, None),
        "nested": lambda _: ({}, "[" * 10**5),
        "nan": lambda _: ({}, json.dumps(good).replace('"time_us": ', '"time_us": NaN, "was": ')),
        "huge": lambda _: ({"status": "done"}, good | {"notes": ["x" * 2**22]} if not sent_huge.pop() else None),
    }
    sent_huge = [*[True] * 999, False, False]

    def give_up_once_all_have_answered(counts):
        if counts["done"] == 9 and "late" not in dict(nodes.jobs):
            nodes.online("late", GPUS[:2])
        asked_again = dict(nodes.jobs).get("huge", {}).get("expires", "").startswith("1970")
        if asked_again and [counts[state] for state in ("done", "failed", "refused", "queued")] == [11, 4, 1, 1]:
            monkeypatch.setattr(tracker, "PATIENCE_S", 0)

    broker.start()
    with closing(Nodes(broker, answers)) as nodes:
        nodes.say("garbled", "status", "\0", retain=True)
        nodes.say("late", "status", {"state": "offline"}, retain=True)
        nodes.say("not-asked", "status", {"state": "online"}, retain=True)
        for node in answers.keys() - {"late"}:
            nodes.online(node, GPUS if node == "eight" else GPUS[:1])
        path = plan(broker, QUICK | {"device": "auto"}, ["[!n]*", "n[ae]*", "never-seen"])
        result = follow(path, 1200, give_up_once_all_have_answered)
    assert states(path) == {
        **dict.fromkeys(("eight", "markup", "late"), "done"),
        **dict.fromkeys(("fails", "cancels", "nested", "nan"), "failed"),
        **dict.fromkeys(("silent", "paused", "huge"), "timed_out"),
        **dict.fromkeys(("garbled", "never-seen"), "offline"),
        "refuses": "refused",
    }
    assert "4 MiB" in jobs(path)["huge"].reason
    assert {job["experiment"]["device"] for node, job in nodes.jobs if node == "eight"} == set(GPUS)
    assert {job["expires"][:4] for node, job in nodes.jobs if node == "huge"} > {"1970"}
    slow = [(x.node, x.device, x.causes[0].cause) for x in result.comparison.outliers]
    assert slow == [("markup", GPUS[0], "kernel"), ("eight", GPUS[5], "heat")]
    text, html = "\n".join(report.lines(result)), page.render(result)
    assert text.startswith("2 of 11 GPUs are slow.")
    assert all(node in text and node in html for node in states(path) if node != "late")
    assert "\x1b" not in text + html and "<script" not in html
    assert len(text) < 3000
    assert "Failed (it expired in the queue): cancels" in text
    assert [x.arms[0].name for _, x in stored.summaries(path, "late")] == ["normal"] * 2
    assert [(x["error"], read) for x, read in stored.summaries(path, "fails")] == [("out of memory", None)]
    for node, error, words in (("paused", RunError, "waited for the service"), ("absent", InputError, "was not in")):
        with pytest.raises(error, match=words):
            list(stored.summaries(path, node))


def test_impossible_counts_of_trials_are_refused_and_a_run_with_no_job_done_has_failed(broker):
    good, counts = sim.summary("both", ARM), {GPUS[0]: 0, GPUS[1]: -5, GPUS[2]: 10**30}
    sent = {gpu: good | {"arms": [good["arms"][0] | {"trials": n}]} for gpu, n in counts.items()}
    broker.start()
    with closing(Nodes(broker, {"odd": lambda device: ({}, sent[device])})) as nodes:
        nodes.online("odd", GPUS[:3])
        result = follow(plan(broker, QUICK | {"device": "auto"}))
    assert [job.reason.startswith("its summary is malformed: arms.0.trials") for job in result.jobs] == [True] * 3
    assert (result.comparison.groups, result.coverage) == ([], "Jobs: 3 failed.")
    assert [result.status, *(x["status"] for x in stored.runs(pytest.fail))] == ["failed"] * 2


def test_a_broker_that_stays_away_ends_the_wait(broker, monkeypatch):
    monkeypatch.setattr(gather, "BROKER_PATIENCE_S", 0.1)
    broker.start()
    with closing(Nodes(broker, {})) as nodes:
        nodes.online("a", GPUS[:1])
    (job,) = follow(plan(broker), timeout_s=1200, progress=lambda _: broker.stop()).jobs
    assert (job.state, "MQTT broker" in job.reason) == ("timed_out", True)


def test_the_broker_keeps_what_a_node_of_the_first_release_sends_once(broker):
    good = sim.summary("both", ARM)
    answers = {"old": lambda _: ({}, None), "quick": lambda _: ({}, good)}
    broker.start()
    with closing(Nodes(broker, answers)) as nodes:
        for node in answers:
            nodes.online(node, None)
        path = plan(broker, QUICK | {"device": "auto"})
        with mock.patch.object(gather, "time", wraps=time) as clock:
            clock.monotonic.return_value = 0  # the wait ends once one node is done

            def jump(counts):
                clock.monotonic.return_value = 100 * (counts["done"] == counts["queued"] == 1)

            follow(path, 60, jump)
        assert states(path) == {"old": "timed_out", "quick": "done"}
        nodes.say("old", "runs/auto/summary", good).wait_for_publish(20)
    broker.stop(signal.SIGTERM)
    broker.start()
    assert "only one of each was asked: old, quick" in follow(path).notes[0]
    assert states(path) == {"old": "done", "quick": "done"}


def test_more_nodes_than_the_brokers_default_queue_holds(broker):
    broker.settings = f"listener {broker.port} 127.0.0.1\nallow_anonymous true\n"
    broker.start()
    with closing(Nodes(broker, {})) as nodes:
        nodes.client.unsubscribe("gemmscope/#")
        for number in range(1500):
            nodes.say(f"n{number}", "status", {"state": "offline"}, retain=True)
        nodes.online("last")
    assert len(gather.nodes(gather.broker_of(client_config(broker)))) == 1501


def test_bad_input_sends_and_stores_nothing(broker, tmp_path):
    with pytest.raises(RunError, match="Connection refused"):
        plan(broker)
    with pytest.raises(InputError, match=r"experiment\.yaml: env: only"):
        plan(broker, QUICK | {"env": {"TOKEN": "secret"}})
    with pytest.raises(InputError, match="no mqtt section"):
        gather.broker_of(ROOT / "config/gemmscope.yaml")
    login = with_accounts(broker, ["operator"])["operator"]
    broker.start()
    with pytest.raises(RunError, match="Not authorized"):
        plan(broker)
    with pytest.raises(RunError, match="shows no node"):
        plan(broker, **login)
    with pytest.raises(InputError, match="no node fits"):
        plan(broker, patterns=["rack*"], **login)
    with pytest.raises(InputError, match="fits no fleet runs"):
        fleet_file.locate("last")


def test_the_first_format_opens_whole(home):
    (home / "fleet").mkdir(parents=True)
    shutil.copy(ROOT / "tests/formats/fleet-1.sqlite", home / "fleet/1.sqlite")
    (home / "fleet/0.sqlite").write_text("damaged")
    warnings = []
    assert [x["jobs"] for x in stored.runs(warnings.append)] == [{"done": 3, "offline": 1}]
    assert "0.sqlite" in warnings[0]
    assert [x["jobs"] for x in json_in_process("runs")["runs"]] == [{"done": 3, "offline": 1}]
    assert "gemmscope fleet show 1" in json_in_process("analyze", "1", status=2)["error"]
    assert [(x.node, x.causes[0].cause) for x in stored.result(fleet_file.locate("last")).comparison.outliers] == [
        ("b", "power_cap")
    ]
